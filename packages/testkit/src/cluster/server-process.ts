import { fork } from 'node:child_process'
import { once } from 'node:events'
import { closeSync, openSync, readFileSync } from 'node:fs'
import { createInterface } from 'node:readline'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { printable } from '@chainmesh/core/internal/text'
import { STOP_TIMEOUT_MS, UNREACHABLE_VARIABLE } from './preload-protocol.js'
import type { PartitionUpdate } from './preload-protocol.js'
import type { ChildProcess } from 'node:child_process'
import type { Stream } from 'node:stream'

const PRELOAD_MODULE = new URL('preload.js', import.meta.url)

export interface ServerProcessInit {
  /** For messages, such as "node-2". */
  name: string
  module: URL | string
  args: string[]
  /** Added to this process's environment. */
  env?: NodeJS.ProcessEnv
  /** Receives its standard error. */
  logFile: string
  /** A pipe that the child keeps open until it exits. */
  lifeline?: Stream
  /** Ports that it cannot connect to. */
  unreachable?: number[]
}

/**
 * A forked program whose first line of standard output is JSON, printed once it is ready. It shuts down when its IPC
 * channel closes, which the system does however this process exits.
 */
export class ServerProcess<Ready> {
  readonly name: string
  /** Rejects if the process exits first. */
  readonly ready: Promise<Ready>
  /** Resolves when the process has exited, with an error that describes the cause. */
  readonly ended: Promise<ChainmeshError>
  readonly #child: ChildProcess
  #updateCount: number = 0

  constructor({ name, module, args, env, logFile, lifeline, unreachable = [] }: ServerProcessInit) {
    this.name = name
    const log = openSync(logFile, 'a')
    this.#child = fork(module, args, {
      env: { ...process.env, ...env, [UNREACHABLE_VARIABLE]: JSON.stringify(unreachable) },
      execArgv: ['--import', PRELOAD_MODULE.href],
      stdio: [lifeline ?? 'ignore', 'pipe', log, 'ipc']
    })
    closeSync(log)

    this.ended = once(this.#child, 'exit')
      .then(([code, signal]) =>
        signal === null ? `exited with code ${code}: ${readLastError(logFile)}` : `was killed by ${signal}`
      )
      .catch((error: Error) => `could not run: ${error.message}`)
      .then(exitDescription => new ChainmeshError('PROCESS_ENDED', `${name} (pid ${this.pid}) ${exitDescription}`))
    this.ready = Promise.race([
      once(createInterface(this.#child.stdout!), 'line').then(([line]) => parseReady<Ready>(name, line)),
      this.ended.then(error => {
        throw error
      })
    ])
    // The process may exit before `ready` has a handler.
    this.ready.catch(() => {})
  }

  get pid(): number | undefined {
    return this.#child.pid
  }

  /** Requests a shutdown, and sends SIGKILL after `STOP_TIMEOUT_MS`. */
  async stop(): Promise<void> {
    if (this.#child.connected) this.#child.disconnect()
    const killTimer = setTimeout(() => this.#child.kill('SIGKILL'), STOP_TIMEOUT_MS)
    await this.ended
    clearTimeout(killTimer)
  }

  /** Sends SIGKILL, and resolves once the process has exited. */
  async kill(): Promise<void> {
    this.#child.kill('SIGKILL')
    await this.ended
  }

  /** Replaces the ports that it cannot connect to, and resolves once it has closed its connections to them. */
  async setUnreachable(ports: number[]): Promise<void> {
    const update: PartitionUpdate = { testkitUpdateId: ++this.#updateCount, unreachable: ports }
    let onMessage!: (reply: Partial<PartitionUpdate> | null) => void
    const acknowledgement = new Promise<void>(resolve => {
      onMessage = reply => {
        if (reply?.testkitUpdateId === update.testkitUpdateId) resolve()
      }
    })
    // Sending fails only to a process that is ending.
    this.#child.on('message', onMessage).send(update, () => {})
    await Promise.race([acknowledgement, this.ended])
    this.#child.off('message', onMessage)
  }
}

function parseReady<Ready>(name: string, line: string): Ready {
  try {
    return JSON.parse(line) as Ready
  } catch (cause) {
    throw new ChainmeshError('NOT_READY', `the first line that ${name} printed is not JSON: ${printable(line)}`, {
      cause
    })
  }
}

/** The log may be deleted before it is read, so its last error line is copied into the error. */
function readLastError(logFile: string): string {
  const lines = readFileSync(logFile, 'utf8').trim().split('\n')
  return lines.findLast(line => /^\w*error\b/i.test(line)) ?? lines.at(-1)!
}
