import { fork } from 'node:child_process'
import { once } from 'node:events'

/** A script that exits when its parent disconnects. */
export class ChildProcess implements AsyncDisposable {
  readonly #child: ReturnType<typeof fork>
  readonly #exitPromise: Promise<unknown[]>

  constructor(script: URL) {
    this.#child = fork(script, { serialization: 'advanced', execArgv: ['--expose-gc'] })
    this.#exitPromise = once(this.#child, 'exit')
  }

  /** Resolves with the process's next message. */
  async sendRequest<Reply>(request: object): Promise<Reply> {
    this.#child.send(request)
    const exitFailure = this.#exitPromise.then(([code, signal]) => {
      throw new Error(`the child process exited early with ${String(code ?? signal)}`)
    })
    return (await Promise.race([once(this.#child, 'message'), exitFailure]))[0] as Reply
  }

  async [Symbol.asyncDispose](): Promise<void> {
    if (this.#child.connected) this.#child.disconnect()
    await this.#exitPromise
  }
}
