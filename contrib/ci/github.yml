# Runs an agent on a task, and gates its patch on another machine. Save it in .github/workflows.
#
# The repository's variables: RUNWAX_IMAGE, RUNWAX_KEYS, and the three that `runwax-ci pins` prints.
# A job on the agent's runner can read the signing key, so let that runner take this workflow
# alone, from a protected branch.
name: Agent

on:
  workflow_dispatch:
    inputs:
      task:
        description: What the agent is to do
        type: string
        required: true

permissions:
  contents: read

# Values reach the shell as variables. In a script line, an expression would become code.
env:
  # The installed script, since a checkout could bring its own.
  RUNWAX_CI: /usr/share/runwax/ci/runwax-ci
  # No earlier run has this label, so "Re-run all jobs" is the only way to try again.
  RUNWAX_LABEL: github-${{ github.repository_id }}-${{ github.run_id }}-${{ github.run_attempt }}
  RUNWAX_PLAN_DIGEST: ${{ vars.RUNWAX_PLAN_DIGEST }}

jobs:
  agent:
    runs-on: [self-hosted, runwax-agent]
    timeout-minutes: 135
    steps:
      - uses: actions/checkout@v4
        with:
          path: checkout
          persist-credentials: false
      - name: Run the agent
        env:
          RUNWAX_IMAGE: ${{ vars.RUNWAX_IMAGE }}
          TASK: ${{ inputs.task }}
        # With exec, the script gets the signal that cancels the job, ends the agent and saves its work.
        run: 'exec "$RUNWAX_CI" run checkout "$RUNNER_TEMP/result" agent "$TASK"'
      - uses: actions/upload-artifact@v4
        if: ${{ always() }}
        with:
          name: result-${{ github.run_attempt }}
          path: ${{ runner.temp }}/result

  # It takes two files from the first job, and believes neither.
  gate:
    needs: agent
    runs-on: [self-hosted, runwax-gate]
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          path: checkout
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          name: result-${{ github.run_attempt }}
          path: ${{ runner.temp }}/result
      - name: Gate the patch, and apply it
        env:
          RUNWAX_KEYS: ${{ vars.RUNWAX_KEYS }}
          RUNWAX_IMAGE_DIGEST: ${{ vars.RUNWAX_IMAGE_DIGEST }}
          RUNWAX_PROCESS_DIGEST: ${{ vars.RUNWAX_PROCESS_DIGEST }}
          TASK: ${{ inputs.task }}
        run: '"$RUNWAX_CI" gate checkout "$RUNNER_TEMP/result" agent "$TASK"'
      # `checkout` has the change now. Commit it and open a pull request here, but run none of it.
