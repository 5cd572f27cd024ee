import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { asError, hasCode } from '@chainmesh/core/internal/errors'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { ServerProcess } from '@chainmesh/testkit/cluster'
import { ANY_LOOPBACK_PORT } from '../defaults.js'
import type { StartupInfo } from '../serve.js'
import type { TemporaryDirectory } from '@chainmesh/testkit/cluster'

/** A process closes its sockets shortly before its `exit` event is delivered. */
const EXIT_EVENT_TIMEOUT_MS = 2000

export interface DevnetNode {
  name: string
  client: RpcClient
  /** The node's entry in the output of `devnet --json`. */
  details: { pid: number; peerId: string; address: string; dataDir: string; rpc: string; zmq: string }
}

/** The devnet's processes: a bootstrap node, which the constructor starts, and nodes that receive only its address. */
export class DevnetCluster {
  readonly processes: Array<ServerProcess<StartupInfo>> = []
  readonly #rootDirectory: TemporaryDirectory
  readonly #exitController = new AbortController()
  readonly #bootstrap: ServerProcess<StartupInfo>

  constructor(rootDirectory: TemporaryDirectory) {
    this.#rootDirectory = rootDirectory
    this.#bootstrap = this.#forkProcess('bootstrap', ['bootstrap'])
  }

  /** Aborts when the first process exits. */
  get exitSignal(): AbortSignal {
    return this.#exitController.signal
  }

  getDataDir(name: string): string {
    return join(this.#rootDirectory.path, name)
  }

  async getBootstrapAddress(): Promise<string> {
    return (await this.#bootstrap.ready).addresses[0]!
  }

  async startNode(name: string, args: string[]): Promise<DevnetNode> {
    const bootstrap = await this.getBootstrapAddress()
    this.exitSignal.throwIfAborted()
    const child = this.#forkProcess(name, [
      'node',
      '--bootstrap',
      bootstrap,
      '--rpc-port',
      '0',
      '--zmq-pub',
      'tcp://127.0.0.1:0',
      ...args
    ])
    const { peerId, addresses, rpc, zmq } = await child.ready
    const details = {
      pid: child.pid!,
      peerId,
      address: addresses[0]!,
      dataDir: this.getDataDir(name),
      rpc: rpc!,
      zmq: zmq![0]!
    }
    return { name, client: new RpcClient(rpc!), details }
  }

  /** Returns the exit error of a process if one has exited, and otherwise `error`. */
  async findRootCause(error: unknown): Promise<Error> {
    if (hasCode(error, 'RPC_UNREACHABLE'))
      await sleep(EXIT_EVENT_TIMEOUT_MS, undefined, { signal: this.exitSignal }).catch(() => {})
    return this.exitSignal.reason ?? asError(error)
  }

  async stop(): Promise<void> {
    this.#exitController.abort()
    await Promise.all(this.processes.map(async child => child.stop()))
  }

  #forkProcess(name: string, args: string[]): ServerProcess<StartupInfo> {
    const child = new ServerProcess<StartupInfo>({
      name,
      module: new URL('child.js', import.meta.url),
      args: [...args, '--data-dir', this.getDataDir(name), '--listen', ANY_LOOPBACK_PORT, '--json'],
      logFile: join(this.#rootDirectory.path, `${name}.log`),
      lifeline: this.#rootDirectory.lifeline
    })
    this.processes.push(child)
    void child.ended.then(error => this.#exitController.abort(error))
    return child
  }
}
