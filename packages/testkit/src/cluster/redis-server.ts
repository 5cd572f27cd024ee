import { spawn, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { join } from 'node:path'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { temporaryFolder } from './temporary-directory.js'
import type { TemporaryDirectory } from './temporary-directory.js'
import type { ChildProcess } from 'node:child_process'

const PROGRAM = 'redis-server'

const DURABLE_SETTINGS = { appendonly: 'yes', appendfsync: 'always', save: '' }

/** The `redis-server` on the PATH, in its own directory, listening only on a Unix socket there. */
export class RedisServer {
  readonly socket: string
  readonly #directory: TemporaryDirectory
  #child: ChildProcess | undefined
  #exitPromise: Promise<unknown> | undefined

  static isInstalled(): boolean {
    return spawnSync(PROGRAM, ['--version']).status === 0
  }

  /** The server syncs every write to its append-only file, unless `settings` override that. */
  static async create(settings?: Record<string, string>): Promise<RedisServer> {
    const server = new RedisServer(await temporaryFolder('chainmesh-redis'))
    await server.start(settings).catch(async error => {
      await server.close()
      throw error
    })
    return server
  }

  private constructor(directory: TemporaryDirectory) {
    this.#directory = directory
    this.socket = join(directory.path, 'socket')
  }

  /** Also restarts the server on the same files after `kill`. */
  async start(settings?: Record<string, string>): Promise<void> {
    const allSettings = {
      port: '0',
      unixsocket: this.socket,
      dir: this.#directory.path,
      ...DURABLE_SETTINGS,
      ...settings
    }
    const child = (this.#child = spawn(
      PROGRAM,
      Object.entries(allSettings).flatMap(([name, value]) => [`--${name}`, value])
    ))
    process.once('exit', this.#sendSigkill)
    const exitPromise = (this.#exitPromise = once(child, 'close')
      .catch(String)
      .finally(() => process.off('exit', this.#sendSigkill)))
    let log = ''
    await new Promise<void>((resolve, reject) => {
      const onOutput = (text: string): void => {
        log += text
        if (/ready to accept connections/i.test(log)) resolve()
      }
      for (const output of [child.stdout, child.stderr]) output.setEncoding('utf8').on('data', onOutput)
      void exitPromise.then(exitStatus => {
        reject(new ChainmeshError('PROCESS_ENDED', `${PROGRAM} did not start: ${log.trim() || String(exitStatus)}`))
      })
    })
  }

  /** Sends SIGKILL, and resolves once the process has exited. */
  async kill(): Promise<void> {
    this.#sendSigkill()
    await this.#exitPromise
  }

  /** Kills it, and deletes its files. */
  async close(): Promise<void> {
    await this.kill()
    await this.#directory.release()
  }

  readonly #sendSigkill = (): void => {
    this.#child?.kill('SIGKILL')
  }
}
