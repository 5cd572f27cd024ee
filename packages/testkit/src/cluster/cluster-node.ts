import { join } from 'node:path'
import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { ServerProcess } from './server-process.js'
import type { TemporaryDirectory } from './temporary-directory.js'
import type { LinkShape, TcpProxy } from '../proxy/proxy.js'

/** The line of JSON that a node prints once it is ready. It may have further fields. */
export interface NodeReady {
  peerId: string
  /** The multiaddrs that it is bound to. The first must be on 127.0.0.1. */
  listening: string[]
}

/** The paths and addresses that stay constant across a node's restarts. */
export interface NodeLocation {
  /** A unique path, which does not exist before the first start. */
  dataDir: string
  /** Its proxy's multiaddr. If the node announces it, every inbound connection gets the `link` shape. */
  announce: string
}

export interface ClusterNodeInit {
  /** A JavaScript file, which is run with this process's Node. */
  module: URL | string
  /** Called for each run. */
  args: (location: NodeLocation) => string[]
  env?: NodeJS.ProcessEnv
  /** The delay and rate of inbound connections. */
  link?: LinkShape
}

/** The cluster's interface for its nodes. */
export interface ClusterContext {
  directory: TemporaryDirectory
  proxy: TcpProxy
  getUnreachablePorts(): number[]
  /** Resolves once every node has applied the partition to the new port. */
  onListening(): Promise<void>
  onCrash(error: ChainmeshError): void
}

/** One node, across restarts. Its data directory and address stay the same. */
export class ClusterNode<Ready extends NodeReady = NodeReady> {
  readonly name: string
  readonly dataDir: string
  /** The standard error of all its runs. */
  readonly logFile: string
  /** The proxy in front of the node. */
  readonly proxy: TcpProxy
  readonly #init: ClusterNodeInit
  readonly #clusterContext: ClusterContext
  #process: ServerProcess<Ready> | undefined
  #ready: Ready | undefined
  /** The process whose exit was requested, and so is not a crash. */
  #stoppingProcess: ServerProcess<Ready> | undefined
  #isClosed: boolean = false

  constructor(name: string, init: ClusterNodeInit, clusterContext: ClusterContext) {
    this.name = name
    this.dataDir = join(clusterContext.directory.path, name)
    this.logFile = `${this.dataDir}.log`
    this.proxy = clusterContext.proxy
    this.#init = init
    this.#clusterContext = clusterContext
  }

  /** `undefined` while the node is not running. */
  get pid(): number | undefined {
    return this.#process?.pid
  }

  /** The JSON line of its latest start. */
  get ready(): Ready {
    if (this.#ready === undefined) throw new ChainmeshError('NOT_READY', `${this.name} has not started yet`)
    return this.#ready
  }

  /** Its proxy's multiaddr with its peer id, for another node's `bootstrap`. */
  get address(): string {
    return `${this.#proxyAddress}/p2p/${this.ready.peerId}`
  }

  /** Every port at which it can be reached. */
  get ports(): number[] {
    return [this.proxy.port, this.proxy.targetPort ?? []].flat()
  }

  get #proxyAddress(): string {
    return `/ip4/127.0.0.1/tcp/${this.proxy.port}`
  }

  /** Resolves once the node is ready. Rejects with `PROCESS_ENDED` if it exits first. */
  async start(): Promise<this> {
    if (this.#isClosed) throw new ChainmeshError('STOPPED', `${this.name} cannot start, as its cluster is closed`)
    if (this.#process !== undefined) throw new ChainmeshError('ALREADY_RUNNING', `${this.name} is already running`)
    const { name, dataDir, logFile } = this
    const { module, args, env } = this.#init
    const { directory, getUnreachablePorts: unreachable, onListening, onCrash } = this.#clusterContext
    const child = (this.#process = new ServerProcess<Ready>({
      name,
      module,
      env,
      logFile,
      args: args({ dataDir, announce: this.#proxyAddress }),
      lifeline: directory.lifeline,
      unreachable: unreachable()
    }))
    const ended = child.ended.then(error => {
      this.#process = undefined
      this.proxy.retarget(undefined)
      return error
    })
    try {
      const ready = await child.ready
      if (!Array.isArray(ready?.listening) || ready.listening.length === 0 || typeof ready.peerId !== 'string') {
        throw new ChainmeshError(
          'NOT_READY',
          `the line that ${name} printed needs a "peerId", and a list of multiaddrs as "listening"`
        )
      }
      if (this.#process === child) this.proxy.retarget(ready.listening[0])
      this.#ready = ready
    } catch (error) {
      await child.kill()
      throw error
    }
    void ended.then(error => {
      if (this.#stoppingProcess !== child) onCrash(error)
    })
    await onListening()
    return this
  }

  /** Sends SIGKILL. Like `stop`, it resolves once the process has exited, and does nothing if none is running. */
  async kill(): Promise<void> {
    this.#stoppingProcess = this.#process
    await this.#process?.kill()
  }

  /** Runs the SIGTERM listeners, and sends SIGKILL after `STOP_TIMEOUT_MS`. */
  async stop(): Promise<void> {
    this.#stoppingProcess = this.#process
    await this.#process?.stop()
  }

  async restart(): Promise<this> {
    await this.stop()
    return this.start()
  }

  /** Called by the cluster: sends the process its new list of unreachable ports. */
  async applyPartition(): Promise<void> {
    await this.#process?.setUnreachable(this.#clusterContext.getUnreachablePorts())
  }

  /** Called by the cluster: kills the process, and prevents a restart. */
  async closePermanently(): Promise<void> {
    this.#isClosed = true
    await Promise.all([this.kill(), this.proxy.close()])
  }
}
