/**
 * @packageDocumentation
 *
 * The reference chain: Ed25519 accounts, transfers with nonces and fees, and blocks from round-robin
 * authorities. It uses only the features that Chainmesh offers every chain. Wallets import `chainmesh/ledger-client`,
 * which is lighter.
 *
 * @example A network of one
 *
 * ```ts
 * const [authority, alice, bob] = [generateKey(), generateKey(), generateKey()]
 * const accounts = [{ address: alice.address, balance: 1000n }]
 * const genesis = createGenesis({ authorities: [authority.address], accounts })
 * const ledger = await openLedger({ path: 'data/chain', genesis })
 * const node = await createNode({ ...ledger, services: { proposer: proposer({ ledger, key: authority }) } })
 *
 * const tx = signTransfer(alice, { network: ledger.chain.network, to: bob.publicKey, amount: 25n, fee: 1n, nonce: 0n })
 * const [verdict] = await node.services.txRelay.publish([tx])
 * ```
 */
export { decodeHeader, MAX_BLOCK_TRANSFERS, signBlock, splitTransfers } from './block.js'
export type { BlockInit, BlockHeader } from './block.js'
export * from './client/index.js'
export type { Equivocation } from './equivocation/detector.js'
export * from './genesis.js'
export * from './ledger.js'
export type { TransferOutbox } from './outbox/outbox.js'
export type { OutboxLimits } from './outbox/tracker.js'
export * from './proposer/proposer.js'
export type { Schedule } from './schedule.js'
export * from './verify.js'
export type { LedgerBodies } from './zmq-bodies.js'
