/** A ledger network of real `chainmesh` processes, with funded accounts and their expected balances. */
import { writeFile } from 'node:fs/promises'
import {
  createGenesis,
  decodeHeader,
  formatGenesis,
  generateKey,
  genesisHash,
  openLedger,
  saveAuthorityKey,
  signBlock
} from '@chainmesh/ledger'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { createCluster } from '@chainmesh/testkit'
import { DataDirectory } from '../dist/data-directory.js'
import { INITIAL_BALANCE } from '../dist/defaults.js'
import { checkBalances, checkConfirmed, HeadObservations } from '../dist/devnet/checks.js'
import { Workload } from '../dist/devnet/workload.js'
import { CHAINMESH, waitUntil } from '../../../test/support/command.js'

const ACCOUNT_COUNT = 16

/** Well below the size limit of one RPC request. */
const MAX_CALLS_PER_BATCH = 500

/** Creates a network whose processes and files are removed in the test's teardown. */
export async function createLedgerNetwork(t, options) {
  const network = new LedgerNetwork(await createCluster(), options)
  t.teardown(async () => network.close())
  return network
}

class LedgerNetwork {
  workload = new Workload(ACCOUNT_COUNT)
  #closeController = new AbortController()

  constructor(cluster, { authorities = 1, blockIntervalMs = 100 } = {}) {
    this.cluster = cluster
    this.authorities = Array.from({ length: authorities }, generateKey)
    this.genesis = createGenesis({
      blockIntervalMs,
      authorities: this.authorities.map(key => key.address),
      accounts: this.workload.wallets.map(({ address }) => ({ address, balance: INITIAL_BALANCE }))
    })
    this.hash = genesisHash(this.genesis)
  }

  /**
   * Adds a `ClusterNode` without starting it. It proposes if `key` is one of `authorities`, and its chain is
   * initialised with `blocks`. `bootstrap` lists multiaddrs, or nodes that start before this one. `args` are passed to
   * `chainmesh node`, and may be a function, which is called at each start.
   */
  async add(name, { key, bootstrap = [], blocks, link, args = [], propose = key !== undefined } = {}) {
    const node = await this.cluster.add(name, {
      module: CHAINMESH,
      link,
      args: ({ dataDir, announce }) => [
        'node',
        '--json',
        '--data-dir',
        dataDir,
        '--announce',
        announce,
        '--rpc-port',
        '0',
        ...bootstrap.flatMap(peer => ['--bootstrap', peer.address ?? String(peer)]),
        ...(propose ? ['--propose'] : []),
        ...(typeof args === 'function' ? args() : args)
      ]
    })
    const directory = new DataDirectory(node.dataDir, 'node')
    await directory.create()
    await writeFile(directory.genesisFile, formatGenesis(this.genesis))
    if (key !== undefined) await saveAuthorityKey(directory.authorityFile, key)
    if (blocks !== undefined) {
      const ledger = await openLedger({ path: directory.chainDirectory, genesis: this.genesis, workers: 1 })
      await ledger.chain.import(blocks).finally(ledger.close)
    }
    return node
  }

  async start(name, options) {
    return (await this.add(name, options)).start()
  }

  async call(node, method, params) {
    return new RpcClient(node.ready.rpc).call(method, params)
  }

  async getStatus(node) {
    return this.call(node, 'node_status')
  }

  /** Like `waitUntil`, but throws as soon as a node crashes or the test ends. */
  async waitUntil(getResult, intervalMs) {
    return waitUntil(async () => {
      this.cluster.crashed.throwIfAborted()
      this.#closeController.signal.throwIfAborted()
      return getResult()
    }, intervalMs)
  }

  /** Creates blocks on top of `parent`, in past slots, signed by the first authority, which must be the only one. */
  createBlocks(parent, blockCount, txsPerBlock) {
    return Array.from({ length: blockCount }, () => {
      const txs = this.workload
        .signTransfers(this.hash, this.workload.wallets, txsPerBlock)
        .map(tx => Buffer.from(tx, 'hex'))
      parent = signBlock(this.authorities[0], {
        network: this.hash,
        parent,
        slot: (decodeHeader(parent)?.slot ?? 0) + 1,
        txs
      })
      return parent
    })
  }

  /**
   * Signs transfers from `senders`, submits them to `node`, and returns their ids. Throws `RPC_UNREACHABLE` if the node
   * is down or exits during the call. The expected balances include the transfers in either case.
   */
  async sendTransfers(node, transferCount, senders = this.workload.wallets) {
    return this.submitTransfers(node, this.workload.signTransfers(this.hash, senders, transferCount))
  }

  /** Submits signed transfers, in hex, and returns their ids once `node` has acknowledged all of them. */
  async submitTransfers(node, txs) {
    return (
      await this.#callInBatches(
        node,
        txs.map(tx => ({ method: 'tx_send', params: { tx } }))
      )
    ).map(({ id }) => id)
  }

  async getTxStatuses(node, ids) {
    return this.#callInBatches(
      node,
      ids.map(id => ({ method: 'tx_status', params: { id } }))
    )
  }

  /** Waits until `node` has confirmed all of `ids`, and returns their statuses. */
  async waitForConfirmation(node, ids = [...this.workload.ids]) {
    return this.waitUntil(async () => {
      const statuses = await this.getTxStatuses(node, ids)
      return statuses.every(({ status }) => status === 'confirmed') && statuses
    })
  }

  /**
   * Waits until all `nodes` have reported one head, at `minHeight` or above. Throws if their states differ at that
   * head.
   */
  async waitForCommonHead(nodes, minHeight = 1) {
    const observations = new HeadObservations(nodes.length)
    const agreedPosition = await this.waitUntil(async () => {
      await Promise.all(
        nodes.map(async node => {
          const status = await this.getStatus(node)
          if (status.height >= minHeight) observations.add(node.name, status)
        })
      )
      return observations.agreedPositions
    })
    return agreedPosition.get(nodes[0].name)
  }

  /**
   * Waits until `nodes` agree on a chain that contains every transfer, and returns its `{ height, head, stateHash }`.
   * Throws if a transfer is duplicated or a balance is wrong.
   */
  async waitForConvergence(nodes = this.cluster.nodes) {
    const { ids, wallets } = this.workload
    const [referenceNode] = nodes
    const position = await this.waitUntil(async () => {
      const heights = (await this.waitForConfirmation(referenceNode)).map(({ height }) => height)
      const agreedPosition = await this.waitForCommonHead(
        nodes,
        heights.reduce((a, b) => Math.max(a, b), 1)
      )
      const chain = await this.#getAncestors(referenceNode, agreedPosition.head)
      // A reorganisation between the two waits may have returned some transfers to the pool.
      if (new Set(chain.flatMap(({ txs }) => txs)).size < ids.size) return undefined
      await checkConfirmed(ids, chain)
      return agreedPosition
    })
    for (const node of nodes) {
      const accounts = await this.waitUntil(async () => {
        const results = await this.#callInBatches(
          node,
          wallets.map(({ address }) => ({ method: 'account_get', params: { address } }))
        )
        return results.every(({ confirmed }, index) => confirmed.nonce === String(wallets[index].nonce)) && results
      })
      checkBalances(wallets, accounts)
    }
    return position
  }

  async close() {
    this.#closeController.abort()
    await this.cluster.close()
  }

  async #getAncestors(node, hash) {
    const chain = [await this.call(node, 'block_get', { hash })]
    while (chain.at(-1).height > 1) chain.push(await this.call(node, 'block_get', { hash: chain.at(-1).parent }))
    return chain
  }

  async #callInBatches(node, calls) {
    const results = []
    for (let startIndex = 0; startIndex < calls.length; startIndex += MAX_CALLS_PER_BATCH) {
      for (const { result, error } of await new RpcClient(node.ready.rpc).batch(
        calls.slice(startIndex, startIndex + MAX_CALLS_PER_BATCH)
      )) {
        if (error !== undefined) throw error
        results.push(result)
      }
    }
    return results
  }
}
