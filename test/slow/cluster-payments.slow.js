/** Concurrent senders use one node process while it is killed, restarted, and given a full disk and a full pool. */
import { toHex } from '@chainmesh/core'
import { signTransfer, getTransferId } from '@chainmesh/ledger'
import { seededRandom } from '@chainmesh/testkit'
import test from 'ava'
import { setDiskFull } from '../support/command.js'
import { createLedgerNetwork } from '../../packages/cli/test/ledger-network.js'

const SEED = Number(process.env.CHAINMESH_TEST_SEED ?? 1)
const SENDERS_PER_ACCOUNT = 2
const ACCOUNT_COUNT = 4
const OPERATIONS_PER_SENDER = 6
const FLOOD_FEE = 1_000_000n
/** The size of 40 transfers. */
const MAX_POOL_BYTES = 40_000
/** A full disk does not prevent overwriting these two pages. If that fails in mid-commit, LMDB needs a restart. */
const LMDB_META_BYTES = 8192

const testOnLinux = process.platform === 'linux' ? test.serial : test.skip

/** Records each transfer's `reply`: `acknowledged`, `rejected`, or `none` if the node gave no verdict. */
class PaymentLog {
  transfers = new Map()
  evictionCount = 0

  constructor(network, node, random) {
    Object.assign(this, { network, node, random })
  }

  async sendPayment(wallet, fee) {
    const account = await this.network.call(this.node, 'account_get', { address: wallet.address }).catch(ignoreNodeDown)
    if (account !== undefined) await this.#submitTransfer({ wallet, fee, nonce: BigInt(account.pending.nonce) }, false)
  }

  async replaceRecentPayment(wallet) {
    const recentTransfers = this.filterTransfers(
      transfer => transfer.wallet === wallet && transfer.reply === 'acknowledged'
    ).slice(-4)
    const originalTransfer = recentTransfers[Math.floor(this.random() * recentTransfers.length)]
    if (originalTransfer !== undefined)
      await this.#submitTransfer({ wallet, fee: originalTransfer.fee * 2n, nonce: originalTransfer.nonce }, true)
  }

  filterTransfers(predicate) {
    return this.transfers.values().filter(predicate).toArray()
  }

  /** Returns the replacements with the same nonce, a higher fee and the given `reply`. */
  findReplacements({ wallet, nonce, fee }, reply) {
    return this.filterTransfers(
      candidate =>
        candidate.wallet === wallet &&
        candidate.nonce === nonce &&
        candidate.fee > fee &&
        candidate.replace &&
        candidate.reply === reply
    )
  }

  async #submitTransfer({ wallet, fee, nonce }, replace) {
    const amount = BigInt(this.transfers.size + 1)
    const tx = signTransfer(wallet.key, { network: this.network.hash, to: wallet.key.publicKey, amount, fee, nonce })
    const transfer = { id: toHex(getTransferId(tx)), wallet, fee, nonce, replace, reply: 'none' }
    this.transfers.set(transfer.id, transfer)
    try {
      await this.network.call(this.node, 'tx_send', { tx: toHex(tx), replace })
      transfer.reply = 'acknowledged'
    } catch (error) {
      if (error.cause?.data?.outcome !== undefined) transfer.reply = 'rejected'
      else if (error.code === 'STORE_FAILED') transfer.failedWrite = true
      else ignoreNodeDown(error)
    }
  }
}

function ignoreNodeDown(error) {
  if (error.code !== 'RPC_UNREACHABLE' && error.code !== 'NOT_RUNNING') throw error
}

testOnLinux('every acknowledged payment confirms once, and no cancelled or rejected one does', async t => {
  const random = seededRandom(SEED)
  const network = await createLedgerNetwork(t, { blockIntervalMs: 100 })
  let shouldPropose = false
  const node = await network.start('node', {
    key: network.authorities[0],
    propose: false,
    args: () => ['--max-pool-bytes', String(MAX_POOL_BYTES), ...(shouldPropose ? ['--propose'] : [])]
  })
  // The follower's pool survives the node's restarts, and offers it every transfer that it relayed earlier.
  const follower = await network.start('follower', { bootstrap: [node] })
  const payments = new PaymentLog(network, node, random)
  const [floodWallet, ...wallets] = network.workload.wallets.slice(0, ACCOUNT_COUNT + 1)

  const runSenders = async () =>
    Promise.all(
      wallets.flatMap(wallet =>
        Array.from({ length: SENDERS_PER_ACCOUNT }, async () => {
          for (let index = 0; index < OPERATIONS_PER_SENDER; index++) {
            await (random() < 0.25
              ? payments.replaceRecentPayment(wallet)
              : payments.sendPayment(wallet, BigInt(1 + Math.floor(random() * 9))))
          }
        })
      )
    )
  const waitForTransfers = async transferCount => {
    const target = payments.transfers.size + transferCount
    await network.waitUntil(() => payments.transfers.size >= target, 1)
  }
  const createRestartFault = (method, nextPropose) => async () => {
    await waitForTransfers(1 + Math.floor(random() * 15))
    await node[method]()
    shouldPropose = nextPropose
    await node.start()
  }
  const fillDisk = async () => {
    setDiskFull(node, true, LMDB_META_BYTES)
    await network.waitUntil(() => payments.filterTransfers(({ failedWrite }) => failedWrite).length > 0, 1)
    await waitForTransfers(5)
    setDiskFull(node, false)
  }
  const floodPool = async () => {
    for (let index = 0; index < 25; index++) await payments.sendPayment(floodWallet, FLOOD_FEE)
    const ids = payments.filterTransfers(({ reply }) => reply === 'acknowledged').map(({ id }) => id)
    payments.evictionCount += (await network.getTxStatuses(node, ids)).filter(
      ({ status }) => status === 'queued'
    ).length
  }

  await runSenders()
  const faults = [
    floodPool,
    createRestartFault('kill', false),
    fillDisk,
    createRestartFault('kill', true),
    floodPool,
    fillDisk,
    createRestartFault('stop', false),
    floodPool,
    createRestartFault('kill', false),
    createRestartFault('kill', true),
    createRestartFault('kill', true)
  ]
  for (const injectFault of faults) {
    let isFaultOver = false
    const faultPromise = injectFault().finally(() => {
      isFaultOver = true
    })
    await Promise.all([
      faultPromise,
      (async () => {
        // While the node is down, each round completes immediately.
        do await runSenders()
        while (!isFaultOver && node.pid !== undefined && injectFault === fillDisk)
      })()
    ])
    await runSenders()
  }

  const acknowledgedTransfers = payments.filterTransfers(({ reply }) => reply === 'acknowledged')
  const cancelledTransfers = acknowledgedTransfers.filter(
    transfer => payments.findReplacements(transfer, 'acknowledged').length > 0
  )
  const liveTransfers = acknowledgedTransfers.filter(transfer => !cancelledTransfers.includes(transfer))
  const ids = [...payments.transfers.keys()]
  let confirmedIds
  await network.waitUntil(async () => {
    const statuses = await network.getTxStatuses(follower, ids)
    confirmedIds = new Set(ids.filter((_, index) => statuses[index].status === 'confirmed'))
    const usedNonces = new Set(
      confirmedIds
        .values()
        .map(id => payments.transfers.get(id))
        .map(({ wallet, nonce }) => `${wallet.address} ${nonce}`)
    )
    return liveTransfers.every(({ wallet, nonce }) => usedNonces.has(`${wallet.address} ${nonce}`))
  })

  const isConfirmed = ({ id }) => confirmedIds.has(id)
  // A replacement whose reply was lost may have been stored.
  const isSettled = transfer => isConfirmed(transfer) || payments.findReplacements(transfer, 'none').some(isConfirmed)
  t.deepEqual(
    liveTransfers.filter(transfer => !isSettled(transfer)),
    []
  )
  t.deepEqual(cancelledTransfers.filter(isConfirmed), [])
  t.deepEqual(payments.filterTransfers(({ reply }) => reply === 'rejected').filter(isConfirmed), [])
  const { height } = await network.getStatus(follower)
  const blocks = await Promise.all(
    Array.from({ length: height }, async (_, index) => network.call(follower, 'block_get', { height: index + 1 }))
  )
  const minedIds = blocks.flatMap(({ txs }) => txs)
  t.is(new Set(minedIds).size, minedIds.length)

  const counts = {
    live: liveTransfers.length,
    cancelledTransfers: cancelledTransfers.length,
    evicted: payments.evictionCount,
    failedWrites: payments.filterTransfers(({ failedWrite }) => failedWrite).length,
    nonceConflicts: payments.filterTransfers(({ reply, replace }) => reply === 'rejected' && !replace).length
  }
  t.log(counts)
  t.deepEqual(
    Object.keys(counts).filter(name => counts[name] === 0),
    [],
    'the run must exercise each case'
  )
})
