/** The steps of the devnet. It controls the nodes only through their command line and RPC. */
import { randomBytes } from 'node:crypto'
import { setTimeout as sleep } from 'node:timers/promises'
import { toHex } from '@chainmesh/core'
import { createGenesis, generateKey, genesisHash, saveAccountKey, saveAuthorityKey } from '@chainmesh/ledger'
import { Accounts } from '../accounts.js'
import { DataDirectory } from '../data-directory.js'
import { INITIAL_BALANCE, MAIN_ACCOUNT } from '../defaults.js'
import { writeGenesis } from '../genesis-file.js'
import { checkBalances, checkConfirmed, createConvergenceError, HeadObservations } from './checks.js'
import { takeConfirmedSnapshot } from './snapshot.js'
import { POLL_INTERVAL_MS, pollUntil, runStep } from './step.js'
import { Workload } from './workload.js'
import type { ChainPosition } from './checks.js'
import type { DevnetCluster, DevnetNode } from './cluster.js'
import type { AccountResult, LedgerBlockResult, LedgerStatusFields } from '@chainmesh/ledger'
import type { NodeStatus, SnapshotResult } from '@chainmesh/node/rpc-client'

/** With two authorities, block production continues when either is killed. */
const AUTHORITY_COUNT = 2
/** A single authority still produces two blocks a second. */
const BLOCK_INTERVAL_MS = 250
/** Each account sends through one node, so that its nonces arrive in order. */
const ACCOUNTS_PER_NODE = 16
/** Large enough to amortise the HTTP request, and small enough that nodes verify one batch while the next is signed. */
const BATCH_TXS = 500
/** Sending pauses at this count, so that a long run never fills a mempool. */
const MAX_UNCONFIRMED_TXS = 10_000

export interface ScenarioInit {
  nodes: number
  txs: number
  snapshot?: boolean
  keep?: boolean
}

export interface ScenarioResult {
  bootstrap: string
  nodes: Array<DevnetNode['details'] & ChainPosition>
  /** The passphrase of the funded account in the first node's data directory, which exists only with `--keep`. */
  passphrase: string
  /** The snapshot from which the late joiner started, and the lowest height that the joiner has. */
  snapshot: (SnapshotResult & { lowest: number }) | undefined
  transfersMs: number
  lateJoinMs: number
}

export async function runScenario(
  cluster: DevnetCluster,
  init: ScenarioInit,
  signal: AbortSignal
): Promise<ScenarioResult> {
  return new Scenario(cluster, init, signal).run()
}

class Scenario {
  readonly #cluster: DevnetCluster
  readonly #init: ScenarioInit
  readonly #signal: AbortSignal
  readonly #workload: Workload
  readonly #passphrase = randomBytes(16).toString('hex')

  constructor(cluster: DevnetCluster, init: ScenarioInit, signal: AbortSignal) {
    this.#cluster = cluster
    this.#init = init
    this.#signal = signal
    this.#workload = new Workload(init.nodes * ACCOUNTS_PER_NODE)
  }

  async run(): Promise<ScenarioResult> {
    const { network, nodeArguments } = await this.#initializeNetwork()
    const nodes = await this.#startNodes(nodeArguments)
    const transfersStartMs = performance.now()
    const confirmedHeight = await this.#sendTransfers(network, nodes)
    const transfersMs = performance.now() - transfersStartMs
    const snapshot = this.#init.snapshot === true ? await this.#takeSnapshot(nodes) : undefined
    // A block above the snapshot shows that block sync continues from it.
    const height = Math.max(confirmedHeight, snapshot === undefined ? 0 : snapshot.height + 1)
    const lateJoinStartMs = performance.now()
    const lateJoiner = await this.#startLateJoiner(network, height, snapshot)
    const lateJoinEndMs = performance.now()
    return {
      bootstrap: await this.#cluster.getBootstrapAddress(),
      nodes: await this.#checkConvergence([...nodes, lateJoiner], height),
      passphrase: this.#passphrase,
      snapshot: snapshot && { ...snapshot, lowest: await this.#checkRestored(lateJoiner, snapshot) },
      transfersMs,
      lateJoinMs: lateJoinEndMs - lateJoinStartMs
    }
  }

  /** Writes the genesis and the keys, and returns the command-line arguments of each initial node. */
  async #initializeNetwork(): Promise<{ network: Uint8Array; nodeArguments: string[][] }> {
    const authorities = Array.from({ length: Math.min(AUTHORITY_COUNT, this.#init.nodes) }, generateKey)
    const userKey = generateKey()
    const genesis = createGenesis({
      name: 'devnet',
      blockIntervalMs: BLOCK_INTERVAL_MS,
      authorities: authorities.map(key => key.address),
      accounts: [userKey, ...this.#workload.wallets].map(({ address }) => ({ address, balance: INITIAL_BALANCE }))
    })
    const nodeArguments = await Promise.all(
      Array.from({ length: this.#init.nodes }, async (_, index) => {
        const directory = new DataDirectory(this.#cluster.getDataDir(getNodeName(index)), 'node')
        await directory.create()
        await writeGenesis(directory.genesisFile, genesis)
        if (index === 0 && this.#init.keep === true)
          await saveAccountKey(new Accounts(directory).getKeyFile(MAIN_ACCOUNT), userKey, this.#passphrase)
        if (index >= authorities.length) return []
        await saveAuthorityKey(directory.authorityFile, authorities[index]!)
        return ['--propose']
      })
    )
    return { network: genesisHash(genesis), nodeArguments }
  }

  async #startNodes(nodeArguments: string[][]): Promise<DevnetNode[]> {
    const nodes = await runStep('starting nodes', nodeArguments.length, this.#signal, async ({ reportProgress }) => {
      let startedCount = 0
      return Promise.all(
        nodeArguments.map(async (args, index) => {
          const node = await this.#cluster.startNode(getNodeName(index), args)
          reportProgress(++startedCount)
          return node
        })
      )
    })
    // A common head above the genesis proves that the nodes are connected and follow one chain.
    await this.#waitForCommonHead('finding each other', nodes, 1)
    return nodes
  }

  /** Sends transfers through all nodes concurrently. Returns a height at which all are confirmed. */
  async #sendTransfers(network: Uint8Array, nodes: DevnetNode[]): Promise<number> {
    const { txs } = this.#init
    const { ids, wallets } = this.#workload
    return runStep('confirming transfers', txs, this.#signal, async ({ reportProgress, signal }) => {
      let confirmedCount = 0
      const sendTasks = nodes.map(async ({ name, client }, index) => {
        const senders = wallets.filter((_, walletIndex) => walletIndex % nodes.length === index)
        const batchTxs = Math.min(BATCH_TXS, Math.ceil(txs / nodes.length))
        while (ids.size < txs) {
          if (ids.size - confirmedCount >= MAX_UNCONFIRMED_TXS) {
            await sleep(POLL_INTERVAL_MS, undefined, { signal })
            continue
          }
          const batch = this.#workload.signTransfers(network, senders, Math.min(batchTxs, txs - ids.size))
          const outcomes = await client.batch(
            batch.map(tx => ({ method: 'tx_send', params: { tx } })),
            { signal }
          )
          const error = outcomes.find(outcome => outcome.error !== undefined)?.error
          if (error !== undefined) throw createConvergenceError(`${name} rejected a transfer: ${error.message}`)
        }
      })
      const confirmationTask = pollUntil(signal, async () => {
        confirmedCount = (await this.#getAccounts(nodes[0]!, signal)).reduce(
          (sum, account) => sum + Number(account.confirmed.nonce),
          0
        )
        reportProgress(confirmedCount)
        return confirmedCount === txs
      })
      await Promise.all([...sendTasks, confirmationTask])
      return (await getStatus(nodes[0]!, signal)).height
    })
  }

  async #takeSnapshot(nodes: DevnetNode[]): Promise<SnapshotResult> {
    return runStep('taking a snapshot', 1, this.#signal, async ({ reportProgress, signal }) => {
      const snapshot = await takeConfirmedSnapshot(nodes, signal)
      reportProgress(1)
      return snapshot
    })
  }

  /** Returns the node's lowest height, which shows that it did not replay the chain. */
  async #checkRestored(node: DevnetNode, { height }: SnapshotResult): Promise<number> {
    const { lowest } = await getStatus(node, this.#signal)
    if (lowest === height) return height
    throw createConvergenceError(`the lowest block of ${node.name} is at height ${lowest}, expected ${height}`)
  }

  async #startLateJoiner(
    network: Uint8Array,
    height: number,
    snapshot: SnapshotResult | undefined
  ): Promise<DevnetNode> {
    const args = ['--network', toHex(network), ...(snapshot === undefined ? [] : ['--snapshot', snapshot.id])]
    return runStep('late joiner syncing blocks', height, this.#signal, async ({ reportProgress, signal }) => {
      const node = await this.#cluster.startNode(getNodeName(this.#init.nodes), args)
      await pollUntil(signal, async () => {
        const syncedHeight = Math.min(height, (await getStatus(node, signal)).height)
        reportProgress(syncedHeight)
        return syncedHeight === height
      })
      return node
    })
  }

  /**
   * Queries the late joiner, because it received all of its data over the network. After a snapshot it lacks the
   * blocks with the transfers, so those are read from the first node.
   */
  async #checkConvergence(nodes: DevnetNode[], height: number): Promise<ScenarioResult['nodes']> {
    const positions = await this.#waitForCommonHead('comparing heads and states', nodes, height)
    const lateJoiner = nodes.at(-1)!
    const archiveNode = this.#init.snapshot === true ? nodes[0]! : lateJoiner
    await checkConfirmed(this.#workload.ids, this.#iterateAncestors(archiveNode, positions.get(lateJoiner.name)!.head))
    checkBalances(this.#workload.wallets, await this.#getAccounts(lateJoiner, this.#signal))
    return nodes.map(({ name, details }) => ({ ...details, ...positions.get(name)! }))
  }

  /** Waits until every node has reported the same head, at `minHeight` or above. */
  async #waitForCommonHead(label: string, nodes: DevnetNode[], minHeight: number): Promise<Map<string, ChainPosition>> {
    return runStep(label, nodes.length, this.#signal, async ({ reportProgress, signal }) => {
      const observations = new HeadObservations(nodes.length)
      await pollUntil(signal, async () => {
        await Promise.all(
          nodes.map(async node => {
            const status = await getStatus(node, signal)
            if (status.height >= minHeight) observations.add(node.name, status)
          })
        )
        reportProgress(observations.maxAgreeingCount)
        return observations.agreedPositions !== undefined
      })
      return observations.agreedPositions!
    })
  }

  async *#iterateAncestors({ client }: DevnetNode, head: string): AsyncGenerator<LedgerBlockResult> {
    for (let hash = head; ;) {
      const block = await client.call<LedgerBlockResult>('block_get', { hash }, { signal: this.#signal })
      if (block.height === 0) return
      yield block
      hash = block.parent
    }
  }

  async #getAccounts({ client }: DevnetNode, signal: AbortSignal): Promise<AccountResult[]> {
    const calls = this.#workload.wallets.map(({ address }) => ({ method: 'account_get', params: { address } }))
    return (await client.batch<AccountResult>(calls, { signal })).map(outcome => {
      if (outcome.error !== undefined) throw outcome.error
      return outcome.result
    })
  }
}

function getNodeName(index: number): string {
  return `node-${index + 1}`
}

async function getStatus({ client }: DevnetNode, signal: AbortSignal): Promise<NodeStatus & LedgerStatusFields> {
  return client.call('node_status', undefined, { signal })
}
