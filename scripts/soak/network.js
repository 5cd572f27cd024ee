/** The load on the measured node: an authority, transient peers, an RPC client and a ZMQ subscriber. */
import { fork } from 'node:child_process'
import { once } from 'node:events'
import { mkdtemp, rm } from 'node:fs/promises'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { setTimeout as delay } from 'node:timers/promises'
import { toHex } from '@chainmesh/core'
import { createGenesis, encodeGenesis, generateKey, openLedger, proposer, signTransfer } from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { RpcClient } from '@chainmesh/node/rpc-client'
import { zmqSubscriber } from '@chainmesh/zmq'
import { generateKeyPair } from '@libp2p/crypto/keys'

const LISTEN = ['/ip4/127.0.0.1/tcp/0']

/** At this interval finality advances, and the relay caches 1,024 sent blocks, within five minutes. */
const BLOCK_INTERVAL_MS = 250

/** Fifty transfers a second. */
const PAYMENT_INTERVAL_MS = 200
const PAYER_COUNT = 10

/**
 * The number of concurrent transient peers, and how long each stays. The short warm-up connections fill the peer
 * tables.
 */
const CHURN_PHASES = {
  warmup: { concurrency: 3, connectionMs: 300 },
  newIdentities: { concurrency: 2, connectionMs: 2000 },
  reusedIdentities: { concurrency: 2, connectionMs: 2000 }
}

const WAIT_TIMEOUT_MS = 60_000

export async function startNetwork() {
  const directory = await mkdtemp(join(tmpdir(), 'chainmesh-soak-'))
  const [key, ...payers] = Array.from({ length: 1 + PAYER_COUNT }, generateKey)
  const genesis = createGenesis({
    blockIntervalMs: BLOCK_INTERVAL_MS,
    authorities: [key.address],
    accounts: payers.map(({ address }) => ({ address, balance: 10n ** 12n }))
  })
  const [ledger, transientLedger] = await Promise.all(
    ['authority', 'transient'].map(async name => openLedger({ path: join(directory, name), genesis, workers: 1 }))
  )
  // The authority does not dial, so that transient peers connect only to the measured node.
  const authority = await createNode({
    ...ledger,
    listen: LISTEN,
    nodeManager: { minPeers: 0 },
    services: { proposer: proposer({ ledger, key }) }
  })
  const child = fork(
    new URL('measured-node.js', import.meta.url),
    [join(directory, 'subject'), toHex(encodeGenesis(genesis)), authority.addresses[0]],
    { execArgv: ['--expose-gc'] }
  )
  const onUnexpectedExit = (code, signal) => {
    throw new Error(`the measured node ended with ${signal ?? code}`)
  }
  child.once('exit', onUnexpectedExit)
  const [measuredNode] = await once(child, 'message')
  const client = new RpcClient(measuredNode.rpc)
  const counts = { transfers: 0, connectionCount: 0, identities: 0, notified: 0 }
  const lastIdentities = []
  let isPaying = true
  const payments = sendPayments()

  async function sendPayments() {
    for (let nonce = 0n; ; nonce++) {
      if (!isPaying) return nonce
      const txs = payers.map(payer =>
        signTransfer(payer, { network: ledger.chain.network, to: key.publicKey, amount: 1n, fee: 1n, nonce })
      )
      const [replies] = await Promise.all([
        client.batch(txs.slice(1).map(tx => ({ method: 'tx_send', params: { tx: toHex(tx) } }))),
        authority.services.txRelay.publish([txs[0]]),
        delay(PAYMENT_INTERVAL_MS)
      ])
      for (const { error } of replies) if (error !== undefined) throw error
      counts.transfers += txs.length
    }
  }

  async function connectBriefly(privateKey, connectionMs) {
    const { chain, mempool } = transientLedger
    const transientNode = await createNode({
      chain,
      mempool,
      privateKey,
      listen: LISTEN,
      bootstrap: [measuredNode.address],
      nodeManager: { allowedPeers: [measuredNode.peerId] }
    })
    await waitUntil('a transient peer connects', () => transientNode.status().peers > 0)
    await delay(connectionMs)
    await transientNode.stop()
    counts.connectionCount++
  }

  async function countNotifications(durationMs) {
    for await (const _ of zmqSubscriber({ endpoint: measuredNode.zmq, signal: AbortSignal.timeout(durationMs) }))
      counts.notified++
  }

  return {
    async runPeerChurn({ durationMs, phase }) {
      const { concurrency, connectionMs } = CHURN_PHASES[phase]
      const endAt = Date.now() + durationMs
      await Promise.all([
        countNotifications(durationMs),
        ...Array.from({ length: concurrency }, async (_, slotIndex) => {
          while (Date.now() < endAt) {
            if (phase !== 'reusedIdentities') {
              lastIdentities[slotIndex] = await generateKeyPair('Ed25519')
              counts.identities++
            }
            await connectBriefly(lastIdentities[slotIndex], connectionMs)
          }
        })
      ])
    },

    /** Samples with only the authority connected, so that samples are comparable. */
    async takeSample() {
      await waitUntil(
        'the transient peers have disconnected',
        async () => (await client.call('node_status')).peers === 1
      )
      child.send('sample')
      const [metrics] = await once(child, 'message')
      return { ...metrics, ...counts }
    },

    async checkAllConfirmed() {
      isPaying = false
      const nonce = String(await payments)
      for (const { address } of payers)
        await waitUntil(
          'every transfer is confirmed',
          async () => (await client.call('account_get', { address })).confirmed.nonce === nonce
        )
    },

    async stop() {
      isPaying = false
      await payments
      child.off('exit', onUnexpectedExit).disconnect()
      await Promise.all([once(child, 'exit'), authority.stop()])
      await Promise.all([ledger.close(), transientLedger.close()])
      await rm(directory, { recursive: true })
    }
  }
}

async function waitUntil(description, condition) {
  const deadline = Date.now() + WAIT_TIMEOUT_MS
  while (!(await condition())) {
    if (Date.now() > deadline) throw new Error(`timed out after ${WAIT_TIMEOUT_MS} ms waiting until ${description}`)
    await delay(25)
  }
}
