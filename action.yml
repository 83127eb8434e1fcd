name: Cloche
description: Runs a commit's Node tests in a sandbox, reuses the default branch's passes, and signs the result.

inputs:
  signing-key:
    description: A private Ed25519 key as PEM, from a secret. It signs the receipt, and on the default branch the passes.
    required: false
  public-key:
    description: More keys as PEM whose passes are trusted. A pull request from a fork gets no secret, and needs this.
    required: false
  shard:
    description: K/N, to run only the Kth of N shares of the files.
    required: false
  args:
    description: More arguments for `cloche test`, quoted as for a shell. Nothing in them is expanded.
    required: false
  pass-age:
    description: How long a pass lasts, such as 12h or 7d. The default is a day.
    required: false
  working-directory:
    description: The package to test.
    required: false
    default: .
  name:
    description: Keeps the passes and reports of two jobs apart when nothing else does.
    required: false

outputs:
  verdict:
    description: The result's verdict, such as PASSED or FAILED. It is ERROR when there is no result.
    value: ${{ steps.test.outputs.verdict }}
  junit:
    description: The path of the JUnit report.
    value: ${{ steps.test.outputs.junit }}
  receipt:
    description: The path of the signed receipt. It is empty when there is no result.
    value: ${{ steps.test.outputs.receipt }}

# Inputs reach a script only as variables, so no text in them can become a command.
runs:
  using: composite
  steps:
    - name: Install Cloche
      shell: bash
      run: exec "$GITHUB_ACTION_PATH/scripts/action" install

    - name: Name the cache and the reports
      id: prepare
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_NAME: ${{ inputs.name }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action" prepare

    # A cache never changes, so each run saves under a key of its own, and the newest is restored.
    - name: Restore passes
      uses: actions/cache/restore@v5
      continue-on-error: true
      with:
        path: ${{ steps.prepare.outputs.passes }}
        key: ${{ steps.prepare.outputs.label }}-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ steps.prepare.outputs.label }}-

    - name: Run the tests
      id: test
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        INPUT_SHARD: ${{ inputs.shard }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_NAME: ${{ inputs.name }}
        INPUT_PUBLIC_KEY: ${{ inputs.public-key }}
        INPUT_PASS_AGE: ${{ inputs.pass-age }}
        INPUT_DEFAULT_BRANCH: ${{ github.event.repository.default_branch }}
        CLOCHE_SIGNING_KEY: ${{ inputs.signing-key }}
      run: exec "$GITHUB_ACTION_PATH/scripts/action" test

    - name: Save passes
      if: ${{ !cancelled() && steps.test.outputs.save == 'true' }}
      uses: actions/cache/save@v5
      continue-on-error: true
      with:
        path: ${{ steps.prepare.outputs.passes }}
        key: ${{ steps.prepare.outputs.label }}-${{ github.run_id }}-${{ github.run_attempt }}

    - name: Upload the JUnit report and the receipt
      if: ${{ !cancelled() && steps.test.outputs.junit != '' }}
      uses: actions/upload-artifact@v6
      with:
        name: ${{ steps.prepare.outputs.label }}
        path: ${{ steps.prepare.outputs.reports }}
        overwrite: true
