import { EventEmitter } from 'node:events'
import { mkdir, writeFile } from 'node:fs/promises'
import { join } from 'node:path'
import { sha256, toHex } from '@chainmesh/core'
import {
  createGenesis,
  decodeHeader,
  genesisHash,
  MAX_AMOUNT,
  openLedger,
  proposer,
  signBlock,
  signTransfer,
  storedGenesis,
  getTransferId,
  splitTransfers
} from '@chainmesh/ledger'
import { createNode } from '@chainmesh/node'
import { connect, until } from '@chainmesh/testkit'
import test from 'ava'
import * as fc from 'fast-check'
import { alice, authorities, bob, carol, flipBit, createTempDirectory } from './fixtures.js'

const INTERVAL_MS = 50

function createTestGenesis(authorityCount, balance = 1000n) {
  return createGenesis({
    blockIntervalMs: INTERVAL_MS,
    authorities: authorities.slice(0, authorityCount).map(key => key.address),
    accounts: [{ address: alice.address, balance }]
  })
}

/** Opens a ledger, and adds helpers for its transfers, blocks and accounts. */
async function openTestLedger(t, genesis = createTestGenesis(1), init = {}) {
  const ledger = await openLedger({
    path: init.path ?? (await createTempDirectory(t)),
    genesis,
    workers: 1,
    minFee: 0n,
    onEquivocation() {},
    ...init
  })
  t.teardown(() => ledger.close())
  const { chain, rpcMethods } = ledger
  const { network } = chain
  const createBlock = (parent, slot, txs = []) =>
    signBlock(authorities[slot % genesis.authorities.length], { network, parent, slot, txs })
  return {
    ...ledger,
    createBlock,
    createBranch: (slots, parent = chain.genesis) => slots.map(slot => (parent = createBlock(parent, slot))),
    signPayment: (nonce, amount, fee = 0, from = alice, to = bob) =>
      signTransfer(from, { network, to: to.publicKey, amount: BigInt(amount), fee: BigInt(fee), nonce: BigInt(nonce) }),
    getAccount: ({ address }) => rpcMethods.account_get({ address }),
    getTxStatus: tx => rpcMethods.tx_status({ id: toHex(getTransferId(tx)) })
  }
}

const getOutcomes = verdicts => verdicts.map(({ outcome }) => outcome)
const createRange = (length, startValue = 0) => Array.from({ length }, (_, index) => startValue + index)

test('a transfer is pending, then confirmed, and its fee goes to the authority', async t => {
  const { chain, mempool, rpcMethods, createBlock, signPayment, getAccount, getTxStatus } = await openTestLedger(t)
  const tx = signPayment(0, 100, 3)
  const id = toHex(getTransferId(tx))
  const transfer = { from: alice.address, to: bob.address, amount: '100', fee: '3', nonce: '0' }
  t.deepEqual(getTxStatus(tx), { id, status: 'unknown' })

  await mempool.add([tx])
  t.deepEqual(getTxStatus(tx), { id, status: 'pending', transfer, final: false })
  t.deepEqual(getAccount(alice), {
    address: alice.address,
    confirmed: { balance: '1000', nonce: '0' },
    pending: { balance: '897', nonce: '1' }
  })
  t.like(getAccount(bob), { confirmed: { balance: '0' }, pending: { balance: '100' } })

  const firstBlock = createBlock(chain.genesis, 20, mempool.select())
  await chain.import([firstBlock, createBlock(firstBlock, 21)])
  const hash = toHex(chain.hashAt(1))
  t.deepEqual(getTxStatus(tx), {
    id,
    status: 'confirmed',
    transfer,
    height: 1,
    block: hash,
    confirmations: 2,
    final: false
  })
  t.deepEqual(
    [alice, bob, authorities[0]].map(key => getAccount(key).confirmed.balance),
    ['897', '100', '3']
  )
  t.deepEqual(getAccount(alice).pending, getAccount(alice).confirmed)
  t.deepEqual(rpcMethods.block_get({ hash: `0x${hash.toUpperCase()}` }), {
    hash,
    parent: toHex(chain.network),
    height: 1,
    best: true,
    slot: 20,
    time: '1970-01-01T00:00:01.000Z',
    authority: authorities[0].address,
    txs: [id],
    block: toHex(firstBlock)
  })
  t.like(rpcMethods.block_get({ height: 0 }), { hash: toHex(chain.network), height: 0, authority: undefined })

  t.throws(() => rpcMethods.block_get({ height: 3 }), { code: 'NOT_FOUND', message: /head is at 2/ })
  for (const params of [{}, { height: -1 }, { height: 1, hash }, { hash: 5 }])
    t.throws(() => rpcMethods.block_get(params), { code: 'BAD_PARAMS' })
  t.throws(() => rpcMethods.account_get({ address: 'cm1oops' }), { code: 'BAD_PARAMS', message: /mistyped/ })
})

test('the pool rejects forgeries as invalid, buffers nonce gaps, and replaces by fee', async t => {
  const { mempool, signPayment, getAccount } = await openTestLedger(t)
  const validItem = signPayment(0, 600, 1)
  const otherNetworkTx = signTransfer(alice, {
    network: genesisHash(createTestGenesis(2)),
    to: bob.publicKey,
    amount: 1n,
    fee: 0n,
    nonce: 0n
  })
  const overflowTx = Buffer.from(validItem).fill(0xff, 65, 81)
  const codes = (await mempool.add([otherNetworkTx, overflowTx, validItem.subarray(1)])).map(({ code }) => code)
  t.deepEqual(codes, ['BAD_SIGNATURE', 'OVERFLOW', 'BAD_ENCODING'])
  t.deepEqual(
    new Set(getOutcomes(await mempool.add(createRange(validItem.length).map(offset => flipBit(validItem, offset))))),
    new Set(['invalid'])
  )

  t.deepEqual(getOutcomes(await mempool.add([validItem, signPayment(2, 1), signPayment(1, 400)])), [
    'accepted',
    'early',
    'refused'
  ])
  t.deepEqual(getOutcomes(await mempool.add([signPayment(0, 5, 0), signPayment(0, 7, 2)])), ['obsolete', 'accepted'])
  t.deepEqual(getAccount(alice).pending, { balance: '991', nonce: '1' })
})

test('a signature that the pool has checked is not checked again in a block', async t => {
  const { chain, mempool, createBlock, signPayment, transfersChecked } = await openTestLedger(t)
  const txs = createRange(500).map(nonce => signPayment(nonce, 1))
  await mempool.add(txs.slice(0, 400))
  t.is(transfersChecked(), 400)
  t.deepEqual(
    getOutcomes(
      await chain.import([
        createBlock(
          chain.genesis,
          1,
          txs.map(tx => Buffer.from(tx))
        )
      ])
    ),
    ['accepted']
  )
  t.is(transfersChecked(), 500)
})

test('a relayed block is rebuilt from the pool, and each signature is still checked once', async t => {
  const ledgers = await Promise.all([openTestLedger(t), openTestLedger(t)])
  const [sender, receiver] = ledgers
  const txs = createRange(200).map(nonce => sender.signPayment(nonce, 1))
  await Promise.all([sender.mempool.add(txs), receiver.mempool.add(txs.slice(0, 150))])
  const nodes = await Promise.all(
    ledgers.map(async ledger => createNode({ ...ledger, blockSync: { relayGraceMs: 600_000 } }))
  )
  for (const node of nodes) t.teardown(node.stop)
  await connect(nodes[0].host, nodes[1].host)
  const { compact } = receiver.chain
  const joinCalls = []
  const originalJoin = compact.join.bind(compact)
  compact.join = (shell, parts) => {
    joinCalls.push([shell.length, parts.length])
    return originalJoin(shell, parts)
  }
  await nodes[0].services.blockRelay.publish([sender.createBlock(sender.chain.genesis, 1, txs)])
  await until(receiver.chain, 'head', () => receiver.chain.status().height === 1)
  t.deepEqual(joinCalls, [[147, 200]])
  t.deepEqual(
    ledgers.map(({ transfersChecked }) => transfersChecked()),
    [200, 200]
  )
})

test('a block that breaks a rule changes nothing', async t => {
  const { chain, createBlock, signPayment, getAccount, statusFields } = await openTestLedger(t, createTestGenesis(2), {
    clock: { now: () => 0 }
  })
  const { network, genesis } = chain
  const initialState = statusFields().stateHash
  const validItem = createBlock(genesis, 2, [signPayment(0, 1)])
  const resignWithFlippedBit = offset => {
    const header = flipBit(validItem.subarray(0, 83), offset)
    return Buffer.concat([
      header,
      authorities[0].sign(Buffer.concat([Buffer.from('chainmesh block'), network, header])),
      validItem.subarray(147)
    ])
  }
  const cases = [
    [signBlock(authorities[1], { network, parent: genesis, slot: 2, txs: [] }), 'WRONG_AUTHORITY'],
    [signBlock(authorities[0], { network: sha256(network), parent: genesis, slot: 2, txs: [] }), 'WRONG_AUTHORITY'],
    [createBlock(genesis, 0), 'BAD_SLOT'],
    [resignWithFlippedBit(38), 'BAD_PARENT'],
    [resignWithFlippedBit(50), 'BAD_PARENT'],
    [Buffer.concat([validItem.subarray(0, 147), signPayment(0, 2)]), 'BAD_BODY'],
    [createBlock(genesis, 2, [signPayment(0, 1), flipBit(signPayment(1, 1), 152)]), 'BAD_SIGNATURE'],
    [createBlock(genesis, 2, [signPayment(0, 1), signPayment(0, 1)]), 'BAD_NONCE'],
    [createBlock(genesis, 2, [signPayment(0, 600), signPayment(1, 400, 1)]), 'OVERSPEND']
  ]
  for (const [invalidBlock, code] of cases)
    t.like((await chain.import([invalidBlock]))[0], { outcome: 'invalid', code })
  t.like((await chain.import([createBlock(genesis, 21)]))[0], { outcome: 'refused', code: 'FUTURE_SLOT' })
  t.deepEqual(
    [chain.status().height, statusFields().stateHash, getAccount(alice).confirmed.balance],
    [0, initialState, '1000']
  )
  t.deepEqual(getOutcomes(await chain.import([validItem])), ['accepted'])
})

test('any sequence of blocks gives the balances of the reference model, up to 64 bits', async t => {
  const { chain, createBlock, signPayment, getAccount } = await openTestLedger(t, createTestGenesis(1, MAX_AMOUNT))
  const keys = [alice, bob, carol, authorities[0]]
  let model = keys.map(key => ({ balance: key === alice ? MAX_AMOUNT : 0n, nonce: 0n }))
  const transferArbitrary = fc.record({
    from: fc.nat(3),
    to: fc.nat(3),
    percent: fc.bigInt(0n, 100n),
    fee: fc.bigInt(0n, 2n)
  })
  for (const plannedTransfers of await fc.sample(fc.array(transferArbitrary, { maxLength: 6 }), {
    seed: 1,
    numRuns: 60
  })) {
    const nextModel = structuredClone(model)
    let isValid = true
    let fees = 0n
    const txs = plannedTransfers.map(({ from, to, percent, fee }) => {
      const amount = ((isValid ? nextModel[from].balance : 0n) * percent) / 101n
      isValid &&= amount + fee <= nextModel[from].balance
      nextModel[from].balance -= amount + fee
      nextModel[to].balance += amount
      fees += fee
      return signPayment(nextModel[from].nonce++, amount, fee, keys[from], keys[to])
    })
    nextModel[3].balance += fees
    const { hash, height } = chain.status()
    t.deepEqual(getOutcomes(await chain.import([createBlock(chain.get(hash), height + 1, txs)])), [
      isValid ? 'accepted' : 'invalid'
    ])
    if (isValid) model = nextModel
    t.deepEqual(
      keys.map(key => getAccount(key).confirmed),
      model.map(({ balance, nonce }) => ({ balance: String(balance), nonce: String(nonce) }))
    )
  }
})

test('nodes choose the same branch in any import order: longest, then earliest, then by hash', async t => {
  const [a, b] = await Promise.all([openTestLedger(t, createTestGenesis(3)), openTestLedger(t, createTestGenesis(3))])
  const importInBothOrders = async (firstBranch, secondBranch) => {
    for (const blocks of [firstBranch, secondBranch]) await a.chain.import(blocks)
    for (const blocks of [secondBranch, firstBranch]) await b.chain.import(blocks)
    t.deepEqual([a.chain.status(), a.statusFields()], [b.chain.status(), b.statusFields()])
    return a.chain.get(a.chain.status().hash)
  }
  const earliestTip = await importInBothOrders(a.createBranch([1, 4]), a.createBranch([2, 3]))
  t.is(decodeHeader(earliestTip).slot, 3)
  const longestTip = await importInBothOrders(
    a.createBranch([5], earliestTip),
    a.createBranch([1000, 2000], earliestTip)
  )
  t.is(decodeHeader(longestTip).slot, 2000)
  await importInBothOrders(
    [a.createBlock(longestTip, 2001, [a.signPayment(0, 1)])],
    [a.createBlock(longestTip, 2001, [a.signPayment(0, 2)])]
  )
})

test('a reorganisation restores the state hash, and returns its transfers to the pool', async t => {
  const { chain, rpcMethods, createBlock, createBranch, signPayment, getAccount, getTxStatus, statusFields } =
    await openTestLedger(t, createTestGenesis(2))
  const initialState = statusFields()
  const tx = signPayment(0, 10, 1)
  const losingBlock = createBlock(chain.genesis, 2, [tx])
  await chain.import([losingBlock])
  t.notDeepEqual(statusFields(), initialState)
  await chain.import(createBranch([3, 5]))
  t.deepEqual(statusFields(), initialState)
  t.is(getTxStatus(tx).status, 'pending')
  t.like(getAccount(alice), { confirmed: { balance: '1000' }, pending: { balance: '989' } })
  t.like(rpcMethods.block_get({ hash: toHex(chain.link(losingBlock).hash) }), { height: 1, best: false })
})

test('nothing becomes final while an authority is offline, so a partition of any length heals', async t => {
  const { chain, createBlock, createBranch } = await openTestLedger(t, createTestGenesis(2))
  await chain.import(createBranch(createRange(1200, 1).map(index => 2 * index)))
  const competingBranch = createBranch(createRange(1201).map(index => 2 * index + 1))
  await chain.import(competingBranch)
  t.like(chain.status(), { height: 1201, finalized: 0 })

  const firstSharedBlock = createBlock(competingBranch.at(-1), 3000)
  await chain.import([firstSharedBlock])
  await chain.import([createBlock(firstSharedBlock, 3002)])
  t.is(chain.status().finalized, 201)
})

test('a used directory restores its genesis and state, and rejects another network', async t => {
  const path = join(await createTempDirectory(t), 'chain')
  t.is(await storedGenesis(path), undefined)
  await t.throwsAsync(openLedger({ path }), { code: 'NO_GENESIS' })
  const firstLedger = await openTestLedger(t, createTestGenesis(1), { path })
  await firstLedger.chain.import([
    firstLedger.createBlock(firstLedger.chain.genesis, 1, [firstLedger.signPayment(0, 5)])
  ])
  const fields = firstLedger.statusFields()
  await firstLedger.close()

  t.deepEqual(await storedGenesis(path), createTestGenesis(1))
  await t.throwsAsync(openLedger({ path, genesis: createTestGenesis(2) }), { code: 'FOREIGN_NETWORK' })
  const reopenedLedger = await openTestLedger(t, createTestGenesis(1), { path, genesis: undefined })
  t.deepEqual([reopenedLedger.genesis, reopenedLedger.statusFields()], [createTestGenesis(1), fields])
})

const ISOLATED_STATUS = { isBootstrapUnreached: false, isSearching: false, knownNodeCount: 0 }

/** Starts a proposer on a manually advanced clock, whose blocks are recorded instead of imported. */
async function startSteppedProposer(
  ledger,
  slot,
  { syncing = false, verdict = { outcome: 'accepted' }, onError } = {}
) {
  const proposerRun = { slots: [], errors: [], state: { syncing } }
  let now = slot * INTERVAL_MS
  let scheduledTimer = Promise.withResolvers()
  const clock = {
    now: () => now,
    after: (delayMs, task) => {
      scheduledTimer.resolve({ dueAt: now + delayMs, task })
      return () => {}
    }
  }
  const recordBlock = async ([block]) => {
    proposerRun.slots.push(decodeHeader(block).slot)
    return [verdict]
  }
  const service = proposer({
    ledger,
    key: authorities[0],
    onError: onError ?? (({ code }) => proposerRun.errors.push(code))
  })({
    nodeManager: Object.assign(new EventEmitter(), {
      clock,
      list: () => [],
      getClockOffset: () => undefined,
      getDiscoveryStatus: () => ISOLATED_STATUS
    }),
    blockRelay: { publish: recordBlock },
    intake: { nodeState: { get: () => proposerRun.state } }
  })
  await service.start()
  service.afterStart()
  await scheduledTimer.promise
  return Object.assign(proposerRun, {
    async runNextTimer() {
      const { dueAt, task } = await scheduledTimer.promise
      scheduledTimer = Promise.withResolvers()
      now = dueAt
      task()
      await scheduledTimer.promise
    }
  })
}

test('a proposer signs only its own slots, and none twice, even if the clock goes back over a restart', async t => {
  const ledger = await openTestLedger(t, createTestGenesis(3))
  const firstProposer = await startSteppedProposer(ledger, 10)
  await firstProposer.runNextTimer()
  await firstProposer.runNextTimer()
  t.deepEqual(firstProposer.slots, [12, 15])

  for (const [restartAt, slots, errors] of [
    [15, [18], []],
    [3, [21], ['CLOCK_BEHIND']]
  ]) {
    const restartedProposer = await startSteppedProposer(ledger, restartAt)
    await restartedProposer.runNextTimer()
    t.deepEqual([restartedProposer.slots, restartedProposer.errors], [slots, errors])
  }
})

test('a proposer skips slots during a sync or under a later head, and continues after a failure', async t => {
  const ledger = await openTestLedger(t, createTestGenesis(2))
  await ledger.chain.import(ledger.createBranch([15]))
  const proposerRun = await startSteppedProposer(ledger, 14, {
    verdict: { outcome: 'refused', code: 'BUSY', reason: 'busy' }
  })
  proposerRun.state.syncing = true
  await proposerRun.runNextTimer()
  t.deepEqual(proposerRun.slots, [])
  proposerRun.state.syncing = false
  await proposerRun.runNextTimer()
  await proposerRun.runNextTimer()
  t.deepEqual(
    [proposerRun.slots, proposerRun.errors],
    [
      [18, 20],
      ['BUSY', 'BUSY']
    ]
  )
})

test('a proposer continues when onError throws or rejects', async t => {
  const throwError = () => {
    throw new Error('the log is full')
  }
  for (const onError of [throwError, async () => throwError()]) {
    const proposerRun = await startSteppedProposer(await openTestLedger(t), 0, {
      verdict: { outcome: 'refused', code: 'BUSY', reason: 'busy' },
      onError
    })
    await proposerRun.runNextTimer()
    await proposerRun.runNextTimer()
    t.deepEqual(proposerRun.slots, [1, 2])
  }
})

test.serial('slots follow the wall time when it jumps, as after a suspend or an NTP correction', async t => {
  const { now } = Date
  t.teardown(() => {
    Date.now = now
  })
  const ledger = await openTestLedger(t)
  const { chain, schedule } = ledger
  const firstError = Promise.withResolvers()
  const services = { proposer: proposer({ ledger, key: authorities[0], onError: firstError.resolve }) }

  Date.now = () => now() + 3_600_000
  const slot = schedule.getSlot(Date.now())
  t.deepEqual(getOutcomes(await chain.import(ledger.createBranch([slot]))), ['accepted'])
  const node = await createNode({ ...ledger, listen: ['/ip4/127.0.0.1/tcp/0'], rpc: false, services })
  t.teardown(() => node.stop())
  await until(chain, 'head', () => chain.status().height > 1)

  Date.now = now
  t.like(await firstError.promise, { code: 'CLOCK_BEHIND' })
})

test('a proposer signs nothing with a non-authority key, or without a record of its slots', async t => {
  const ledger = await openTestLedger(t)
  t.throws(() => proposer({ ledger, key: alice }), { code: 'NOT_AN_AUTHORITY' })

  const proposerRun = await startSteppedProposer(ledger, 0)
  const recordPath = join(ledger.path, `last-slot-${authorities[0].address}.json`)
  await mkdir(recordPath)
  await proposerRun.runNextTimer()
  t.deepEqual([proposerRun.slots, proposerRun.errors], [[], ['EISDIR']])

  const otherLedger = await openTestLedger(t)
  await writeFile(recordPath.replace(ledger.path, otherLedger.path), '{"version":1}')
  await t.throwsAsync(startSteppedProposer(otherLedger, 0), { code: 'BAD_SLOT_RECORD' })
})

test.serial("two partitioned authorities converge, and the losing side's transfer confirms again", async t => {
  const genesis = createGenesis({
    ...createTestGenesis(2),
    accounts: [alice, carol].map(({ address }) => ({ address, balance: 1000n }))
  })
  const sides = await Promise.all(
    [alice, carol].map(async (sender, index) => {
      const ledger = await openTestLedger(t, genesis)
      const node = await createNode({
        ...ledger,
        services: { proposer: proposer({ ledger, key: authorities[index] }) }
      })
      t.teardown(() => node.stop())
      const tx = ledger.signPayment(0, 10, 1, sender)
      await node.services.txRelay.publish([tx])
      await until(ledger.chain, 'head', () => ledger.getTxStatus(tx).confirmations >= 3)
      return { ...ledger, node, tx }
    })
  )
  const [a, b] = sides
  t.notDeepEqual(a.chain.hashAt(1), b.chain.hashAt(1))

  await connect(a.node.host, b.node.host)
  const haveConverged = () =>
    sides.every(
      ({ tx }) => a.getTxStatus(tx).block !== undefined && a.getTxStatus(tx).block === b.getTxStatus(tx).block
    )
  await Promise.race(sides.map(({ chain }) => until(chain, 'head', haveConverged)))
  t.is(a.node.status().stateHash, b.node.status().stateHash)
  t.is(a.getAccount(bob).confirmed.balance, '20')
  t.is(a.chain.read(1, Infinity, Infinity).flatMap(splitTransfers).length, 2)
})
