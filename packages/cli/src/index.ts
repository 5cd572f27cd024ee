/**
 * @packageDocumentation
 *
 * The `chainmesh` command. It only parses arguments and prints results. The node's logic is in `@chainmesh/node` and
 * `@chainmesh/ledger`.
 *
 * @example
 *
 * ```ts
 * await run(['status', '--rpc', 'http://127.0.0.1:8645'])
 * ```
 */
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { expandWaitFlag } from './option-parsers.js'
import { printHint, flushOutput, ignoreStreamErrors } from './output.js'
import { createProgram } from './program.js'

/** Runs one command in this process. A failure is one line on standard error, and sets the exit code. */
export async function run(args: string[]): Promise<void> {
  ignoreStreamErrors()
  try {
    await createProgram().parseAsync(expandWaitFlag(args), { from: 'user' })
    await flushOutput()
  } catch (error) {
    // Any other error is a bug, and is rethrown with its stack trace.
    if (!(error instanceof ChainmeshError || (error instanceof Error && 'syscall' in error))) throw error
    printHint(`error: ${error.message}`)
    process.exitCode = 1
  }
}
