#pragma once

#include "runwax/json/document.hpp"
#include "runwax/spec/config.hpp"

// Up to version 4.5, podman adds an image's annotations to the user's, and the config does not say
// whose each one is. The image's manifests in podman's store do. Runs in `create` and `check`.
namespace runwax::plan {

// Refuses if one of our annotations may have come from the image. `config` is the parsed
// `document`. Under any other engine, and under a later podman, it reads no file.
void require_no_annotation_from_image(const json::Document& document, const spec::Config& config);

}  // namespace runwax::plan
