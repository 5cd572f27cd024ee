import { ChainmeshError } from '@chainmesh/core/internal/errors'
import { startProxy } from '../proxy/proxy.js'
import { ClusterNode } from './cluster-node.js'
import { temporaryFolder } from './temporary-directory.js'
import type { ClusterNodeInit, NodeReady } from './cluster-node.js'
import type { TemporaryDirectory } from './temporary-directory.js'

/** Creates an empty cluster in a temporary directory. Neither its processes nor the directory outlive this process. */
export async function createCluster(): Promise<Cluster> {
  return new Cluster(await temporaryFolder())
}

/** Real processes on loopback, each behind a proxy, that can be killed, restarted and partitioned. */
class Cluster {
  readonly #directory: TemporaryDirectory
  readonly #nodes = new Map<string, ClusterNode>()
  readonly #crashController = new AbortController()
  #groups: ReadonlyArray<readonly ClusterNode[]> = []
  #closePromise: Promise<void> | undefined

  constructor(directory: TemporaryDirectory) {
    this.#directory = directory
  }

  /** The directory that contains each node's data directory and log. */
  get path(): string {
    return this.#directory.path
  }

  get nodes(): ClusterNode[] {
    return [...this.#nodes.values()]
  }

  /** Aborts, with the cause as its reason, when a ready node exits unexpectedly. */
  get crashed(): AbortSignal {
    return this.#crashController.signal
  }

  /** Adds a node without starting it, so that its data directory or partition can be prepared. */
  async add<Ready extends NodeReady = NodeReady>(name: string, init: ClusterNodeInit): Promise<ClusterNode<Ready>> {
    const proxy = await startProxy(init.link)
    const addError = this.#findAddError(name)
    if (addError !== undefined) {
      await proxy.close()
      throw addError
    }
    const node: ClusterNode<Ready> = new ClusterNode(name, init, {
      directory: this.#directory,
      proxy,
      getUnreachablePorts: () =>
        this.nodes
          .filter(otherNode => this.#getGroupIndex(otherNode) !== this.#getGroupIndex(node))
          .flatMap(otherNode => otherNode.ports),
      onListening: async () => {
        if (this.#groups.length > 0) await this.#applyPartition()
      },
      onCrash: error => {
        this.#crashController.abort(error)
      }
    })
    this.#nodes.set(name, node)
    if (this.#groups.length > 0) await this.#applyPartition()
    return node
  }

  /** Adds a node, and resolves once it is ready. */
  async start<Ready extends NodeReady = NodeReady>(name: string, init: ClusterNodeInit): Promise<ClusterNode<Ready>> {
    return (await this.add<Ready>(name, init)).start()
  }

  /**
   * Closes and refuses connections between `groups`, for any address and across restarts. The nodes in no group form
   * one more group. It replaces any earlier partition.
   */
  async partition(...groups: ReadonlyArray<readonly ClusterNode[]>): Promise<void> {
    const listedNodes = groups.flat()
    if (
      listedNodes.some((node, index) => this.#nodes.get(node?.name) !== node || listedNodes.indexOf(node) !== index)
    ) {
      throw new ChainmeshError('BAD_OPTION', "groups must be arrays of this cluster's nodes, with no node listed twice")
    }
    this.#groups = groups.map(group => [...group])
    await this.#applyPartition()
  }

  /** Ends the partition. The nodes must redial. */
  async heal(): Promise<void> {
    await this.partition()
  }

  /** Kills every node, and deletes the directory. */
  async close(): Promise<void> {
    await (this.#closePromise ??= Promise.all(this.nodes.map(async node => node.closePermanently())).then(async () =>
      this.#directory.release()
    ))
  }

  #findAddError(name: string): ChainmeshError | undefined {
    if (this.#closePromise !== undefined) return new ChainmeshError('STOPPED', 'the cluster is closed')
    if (!/^[\w-]+$/.test(name))
      return new ChainmeshError('BAD_OPTION', `a node's name must be letters, digits, "_" and "-", not "${name}"`)
    return this.#nodes.has(name)
      ? new ChainmeshError('BAD_OPTION', `the cluster already has a node named "${name}"`)
      : undefined
  }

  #getGroupIndex(node: ClusterNode): number {
    return this.#groups.findIndex(group => group.includes(node))
  }

  async #applyPartition(): Promise<void> {
    await Promise.all(this.nodes.map(async node => node.applyPartition()))
  }
}

export type { Cluster }
