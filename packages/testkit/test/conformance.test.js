import { setImmediate } from 'node:timers/promises'
import { ACCEPTED, early, equalBytes, invalid, keyOf, KNOWN, obsolete, refused, sha256 } from '@chainmesh/core'
import { conformanceChecks, corruptBlock, makeBlock, MemoryChain, MemoryPool } from '@chainmesh/testkit'
import test from 'ava'
import { COIN_FIXTURE, CoinPool, openCoinPorts } from './fixtures/coin-pool.js'

const toBytes = text => Buffer.from(text)
const toText = tx => Buffer.from(tx).toString()
const INVALID_VERDICT = invalid('BAD', 'the item is invalid')
const createOrderedBlock = ({ parentHash, txs, serial }, isInvalid) =>
  makeBlock(parentHash, { txs: [toBytes(`block ${serial}`), ...txs], invalid: isInvalid })

const signManifestId = id => sha256(Buffer.concat([toBytes('key'), id]))
const createdBlocks = new Set()

/** Only the fixture's blocks pass the precheck. */
const FORWARDING_RULES = {
  precheckBlock: block => (createdBlocks.has(keyOf(block)) ? undefined : INVALID_VERDICT),
  signManifest: (_, id) => signManifestId(id),
  verifyManifest: (id, signature) => (equalBytes(signature, signManifestId(id)) ? undefined : INVALID_VERDICT)
}

function registerBlock(block) {
  createdBlocks.add(keyOf(block))
  return block
}

/** The memory ports, with a child transaction that needs its parent, and two that conflict. */
function openMemoryPorts(init) {
  const chain = Object.assign(new MemoryChain({ finalityDepth: 4, ...init }), FORWARDING_RULES)
  chain.prependListener('head', transform => {
    transform.provides = transform.connected.flatMap(({ txs }) => txs.map(sha256))
  })
  const validateTx = (tx, pool) => {
    if (toText(tx) === 'child' && !pool.has(sha256(toBytes('parent')))) return early(sha256(toBytes('parent')))
    if (toText(tx) === 'tails' && pool.has(sha256(toBytes('heads')))) return obsolete('CONFLICT', 'heads came first')
    return toText(tx) === 'bad' ? INVALID_VERDICT : ACCEPTED
  }
  return { chain, mempool: new MemoryPool({ chain, judge: validateTx }) }
}

const fixture = {
  open: openMemoryPorts,
  txs: count => Array.from({ length: count }, (_, index) => toBytes(`tx ${index}`)),
  invalidTx: () => toBytes('bad'),
  block: order => registerBlock(createOrderedBlock(order, false)),
  invalidBlock: order => createOrderedBlock(order, true),
  mutatedBlock: corruptBlock,
  dependentTxs: () => [toBytes('parent'), toBytes('child')],
  conflictingTxs: () => [toBytes('heads'), toBytes('tails')]
}

const findCheck = (rule, changes) => conformanceChecks({ ...fixture, ...changes }).find(check => check.rule === rule)

/** Replaces a method with `wrapper`, whose first argument is the original method. */
function wrapMethod(port, name, wrapper) {
  const originalMethod = port[name].bind(port)
  port[name] = (...args) => wrapper(originalMethod, ...args)
}

const mapVerdicts = (port, name, transform) =>
  wrapMethod(port, name, async (originalMethod, ...args) => (await originalMethod(...args)).map(transform))
const replaceOutcome = (port, name, outcome, verdict) =>
  mapVerdicts(port, name, originalVerdict => (originalVerdict.outcome === outcome ? verdict : originalVerdict))
const mapEvents = (port, transform) =>
  wrapMethod(port, 'emit', (originalMethod, name, event) => originalMethod(name, transform(event)))
const emitLate = port =>
  wrapMethod(port, 'emit', async (originalMethod, ...args) => setImmediate().then(() => originalMethod(...args)))
const throwOnShort = (originalMethod, item) => (item.length < 2 ? item.readUInt32BE(9) : originalMethod(item))

/** Checks for duplicates before an await, during which another call may add the item. */
function introduceRace(port, name, isStored) {
  wrapMethod(port, name, async (originalMethod, items) => {
    const verdicts = items.map(item => (isStored(item) ? KNOWN : ACCEPTED))
    await setImmediate()
    await originalMethod(items)
    return verdicts
  })
}

/** test/slow/conformance-store.slow.js tests these rules on the store, which has every member that they need. */
const isStoreRule = rule => /^(header-|decision-|minimum-weight|snapshot-|pruning-)/.test(rule)

/** For each rule, the faults that must violate it. */
const FAULTS = {
  'fork-not-excluded': [
    ({ chain }) => replaceOutcome(chain, 'import', 'stored', { outcome: 'stored', isExcluded: true })
  ],
  'chain-genesis': [
    ({ chain }) =>
      wrapMethod(chain, 'status', originalMethod => ({ ...originalMethod(), height: originalMethod().height + 1 }))
  ],
  'precheck-valid': [
    ({ chain }) => wrapMethod(chain, 'precheckBlock', () => true),
    ({ chain }) => wrapMethod(chain, 'precheckBlock', () => ACCEPTED),
    ({ chain }) => wrapMethod(chain, 'precheckBlock', (_, block) => void chain.import([block])),
    ({ chain }) =>
      wrapMethod(chain, 'precheckBlock', (_, block) =>
        chain.get(chain.link(block).parent) ? undefined : INVALID_VERDICT
      )
  ],
  'precheck-coverage': [
    // Ignores the last byte.
    ({ chain }) =>
      wrapMethod(chain, 'precheckBlock', (originalMethod, block) =>
        originalMethod(Buffer.concat([block.subarray(0, -1), toBytes('2')]))
      ),
    // Ignores the one bit that the hash omits.
    ({ chain }) =>
      wrapMethod(chain, 'precheckBlock', (originalMethod, block) =>
        block[32] === 2 ? undefined : originalMethod(block)
      ),
    ({ chain }) =>
      wrapMethod(chain, 'precheckBlock', (originalMethod, block) => originalMethod(block) && block.missing())
  ],
  'manifest-signature': [
    ({ chain }) => wrapMethod(chain, 'signManifest', () => new Uint8Array(4097)),
    ({ chain }) => wrapMethod(chain, 'signManifest', (originalMethod, block) => originalMethod(block, block)),
    ({ chain }) => {
      let callCount = 0
      wrapMethod(chain, 'verifyManifest', () => (++callCount > 2 ? obsolete('FULL', 'the slot is full') : undefined))
    }
  ],
  'manifest-forgery': [
    ({ chain }) => wrapMethod(chain, 'verifyManifest', () => undefined),
    ({ chain }) =>
      wrapMethod(chain, 'verifyManifest', (originalMethod, id, signature) =>
        throwOnShort(bytes => originalMethod(id, bytes), signature)
      ),
    ({ chain }) => {
      let callCount = 0
      wrapMethod(chain, 'verifyManifest', (originalMethod, ...args) =>
        ++callCount > 2 ? obsolete('FULL', 'the slot is full') : originalMethod(...args)
      )
    }
  ],
  'chain-link': [
    ({ chain }) =>
      wrapMethod(chain, 'link', (originalMethod, block) => ({ ...originalMethod(block), parent: chain.network }))
  ],
  'chain-link-garbage': [({ chain }) => wrapMethod(chain, 'link', throwOnShort)],
  'chain-import': [
    ({ chain }) => wrapMethod(chain, 'import', (originalMethod, blocks) => originalMethod(blocks.slice(0, 1))),
    ({ chain }) => mapVerdicts(chain, 'import', () => ({ outcome: 'acepted' }))
  ],
  'chain-status': [
    ({ chain }) =>
      wrapMethod(chain, 'status', originalMethod => ({ ...originalMethod(), weight: originalMethod().height }))
  ],
  'chain-hash-at': [
    ({ chain }) => wrapMethod(chain, 'hashAt', (originalMethod, height) => originalMethod(height) ?? null)
  ],
  'chain-get': [
    ({ chain }) => wrapMethod(chain, 'get', (originalMethod, hash) => originalMethod(hash) ?? new Uint8Array())
  ],
  'chain-read': [
    ({ chain }) =>
      wrapMethod(chain, 'read', (originalMethod, from, count, maxBytes) => originalMethod(from, count + 1, maxBytes))
  ],
  'chain-read-bytes': [
    ({ chain }) => wrapMethod(chain, 'read', (originalMethod, from, count) => originalMethod(from, count, Infinity)),
    ({ chain }) =>
      wrapMethod(chain, 'read', (originalMethod, from, count, maxBytes) =>
        originalMethod(from, count, maxBytes).filter(block => block.length <= maxBytes)
      )
  ],
  'chain-known': [({ chain }) => replaceOutcome(chain, 'import', 'known', ACCEPTED)],
  'chain-early': [
    ({ chain }) => replaceOutcome(chain, 'import', 'early', INVALID_VERDICT),
    ({ chain }) => replaceOutcome(chain, 'import', 'early', early(toBytes('other')))
  ],
  'chain-invalid': [
    ({ chain }) => replaceOutcome(chain, 'import', 'invalid', refused('BAD', 'no')),
    ({ chain }) => replaceOutcome(chain, 'import', 'invalid', { outcome: 'invalid' })
  ],
  'chain-garbage': [
    ({ chain }) =>
      wrapMethod(chain, 'import', (originalMethod, blocks) =>
        originalMethod(
          blocks,
          blocks.map(block => ({ ...chain.link(block), hash: chain.link(block).hash }))
        )
      )
  ],
  'chain-mutated': [
    ({ chain }) => {
      const rejectedHashes = new Set()
      wrapMethod(chain, 'import', async (originalMethod, [block]) => {
        const key = keyOf(chain.link(block).hash)
        const [verdict] = rejectedHashes.has(key) ? [INVALID_VERDICT] : await originalMethod([block])
        if (verdict.outcome === 'invalid') rejectedHashes.add(key)
        return [verdict]
      })
    }
  ],
  'chain-head-event': [
    ({ chain }) => emitLate(chain),
    ({ chain }) =>
      mapEvents(chain, transform => ({
        ...transform,
        connected: transform.connected.map(block => ({ ...block, txs: [] }))
      }))
  ],
  'chain-off': [({ chain }) => wrapMethod(chain, 'off', () => {})],
  'chain-overlap': [
    ({ chain }) => introduceRace(chain, 'import', block => chain.get(chain.link(block).hash) !== undefined)
  ],
  'chain-copies': [
    ({ chain }) =>
      wrapMethod(chain, 'import', (originalMethod, blocks) =>
        originalMethod(blocks).finally(() => wrapMethod(chain, 'get', () => blocks[0]))
      )
  ],
  'chain-leaves-bytes': [
    ({ chain }) =>
      wrapMethod(chain, 'import', (originalMethod, blocks) =>
        originalMethod(blocks.map(toBytes)).finally(() => blocks[0].fill(0))
      )
  ],
  'compact-join': [
    ({ chain }) => {
      chain.compact = { ...chain.compact, join: (shell, txs) => Buffer.concat([shell, ...txs]) }
    }
  ],
  'compact-ids': [
    ({ chain }) => {
      chain.compact = { ...chain.compact }
      wrapMethod(chain.compact, 'split', (originalMethod, block) => ({
        ...originalMethod(block),
        txIds: originalMethod(block).txs.map(tx => sha256(sha256(tx)))
      }))
    }
  ],
  'fork-stored': [({ chain }) => replaceOutcome(chain, 'import', 'stored', ACCEPTED)],
  'fork-heaviest': [
    ({ chain }) =>
      wrapMethod(chain, 'import', (originalMethod, blocks) =>
        chain.status().height > 0 ? blocks.map(() => ({ outcome: 'stored' })) : originalMethod(blocks)
      )
  ],
  'fork-head-event': [
    ({ chain }) => mapEvents(chain, transform => ({ ...transform, disconnected: transform.disconnected.toReversed() }))
  ],
  'fork-blame': [
    ({ chain }) =>
      wrapMethod(chain, 'import', (originalMethod, blocks) =>
        chain.status().height > 0 && blocks.length > 1 ? [INVALID_VERDICT] : originalMethod(blocks)
      )
  ],
  'fork-finality': [
    ({ chain }) =>
      wrapMethod(chain, 'status', originalMethod => ({ ...originalMethod(), finalized: originalMethod().height })),
    ({ chain }) => replaceOutcome(chain, 'import', 'obsolete', INVALID_VERDICT)
  ],
  'pool-id': [
    ({ mempool }) => wrapMethod(mempool, 'id', (originalMethod, tx) => originalMethod(tx.subarray(0, 3))),
    ({ mempool }) => wrapMethod(mempool, 'id', (originalMethod, tx) => originalMethod(tx).subarray(0, 7))
  ],
  'pool-garbage': [({ mempool }) => wrapMethod(mempool, 'id', throwOnShort)],
  'pool-add': [
    ({ mempool }) => wrapMethod(mempool, 'add', (originalMethod, txs) => originalMethod(txs).slice(0, 1)),
    ({ mempool }) => wrapMethod(mempool, 'add', (originalMethod, txs) => originalMethod(txs).reverse())
  ],
  'pool-invalid': [({ mempool }) => replaceOutcome(mempool, 'add', 'invalid', obsolete('BAD', 'no'))],
  'pool-known': [({ mempool }) => replaceOutcome(mempool, 'add', 'known', ACCEPTED)],
  'pool-get': [
    ({ mempool }) => wrapMethod(mempool, 'get', (originalMethod, ids) => originalMethod(ids).filter(Boolean))
  ],
  'pool-ids': [({ mempool }) => Object.defineProperty(mempool, 'size', { value: 0 })],
  'pool-added-event': [
    ({ mempool }) => emitLate(mempool),
    ({ mempool }) =>
      wrapMethod(mempool, 'emit', (originalMethod, ...args) => queueMicrotask(() => originalMethod(...args)))
  ],
  'pool-off': [({ mempool }) => wrapMethod(mempool, 'off', () => {})],
  'pool-overlap': [({ mempool }) => introduceRace(mempool, 'add', tx => mempool.has(sha256(tx)))],
  'pool-copies': [
    ({ mempool }) =>
      wrapMethod(mempool, 'add', (originalMethod, txs) => {
        wrapMethod(mempool, 'get', () => txs)
        return originalMethod(txs)
      })
  ],
  'pool-leaves-bytes': [
    ({ mempool }) => {
      const sharedBuffer = Buffer.alloc(32)
      wrapMethod(mempool, 'id', (originalMethod, tx) => sharedBuffer.fill(originalMethod(tx)))
    }
  ],
  'pool-batch-order': [
    ({ mempool }) => wrapMethod(mempool, 'add', (originalMethod, txs) => originalMethod(txs.toReversed()).reverse())
  ],
  'pool-early': [
    ({ mempool }) => mapEvents(mempool, txs => txs.map(({ id, tx }) => ({ id, tx }))),
    ({ mempool }) => replaceOutcome(mempool, 'add', 'early', early())
  ],
  'pool-early-confirmed': [({ chain }) => chain.removeAllListeners('head')],
  'pool-conflict': [({ mempool }) => replaceOutcome(mempool, 'add', 'obsolete', INVALID_VERDICT)],
  'pool-confirmed': [
    ({ mempool }) => wrapMethod(mempool, 'remove', (originalMethod, ids) => originalMethod(ids, 'evicted'))
  ],
  'pool-head-ids': [
    ({ chain }) =>
      mapEvents(chain, transform => ({
        ...transform,
        connected: transform.connected.map(block => ({ ...block, txIds: block.txs }))
      }))
  ],
  'pool-spent': [({ chain, mempool }) => chain.once('head', () => wrapMethod(mempool, 'add', () => [INVALID_VERDICT]))],
  'pool-taken-back': [
    ({ chain, mempool }) =>
      chain.on('head', ({ disconnected }) => {
        if (disconnected.length > 0) mempool.removeAllListeners('added').add(disconnected.flatMap(({ txs }) => txs))
      })
  ]
}

const mapRemovals = (mempool, transform) =>
  mempool.prependListener('removed', txs =>
    txs.forEach((removal, index) => Object.assign(removal, transform(removal, index)))
  )
const mapFees = (mempool, transform) =>
  wrapMethod(mempool, 'getFee', (originalMethod, id) => transform(originalMethod(id), id))

const REPLACED_BY_FAULTS = [
  ({ mempool }) => mapRemovals(mempool, () => ({ replacedBy: undefined })),
  ({ mempool }) => mapRemovals(mempool, ({ id }) => ({ replacedBy: id })),
  ({ mempool }) => mapRemovals(mempool, (_, index) => index > 0 && { replacedBy: undefined }),
  ({ mempool }) => mapRemovals(mempool, () => ({ cause: 'confirmed' }))
]

/** For each rule of an optional member, the faults of a `CoinPool` that must violate it. */
const COIN_POOL_FAULTS = {
  'pool-fee': [
    ({ mempool }) => mapFees(mempool, fee => fee ?? { fee: 0, size: 0 }),
    ({ mempool }) => mapFees(mempool, fee => fee && { ...fee, size: fee.size + 1 }),
    ({ mempool }) => mapFees(mempool, fee => fee && { ...fee, fee: String(fee.fee) }),
    ({ mempool }) => mapFees(mempool, async fee => fee),
    ({ mempool }) => {
      let isAdded = false
      wrapMethod(mempool, 'add', async (originalMethod, txs) =>
        Promise.resolve(originalMethod(txs)).finally(() => (isAdded = true))
      )
      mapFees(mempool, fee => (isAdded ? fee : undefined))
    }
  ],
  'pool-fee-confirmed': [({ mempool }) => mapFees(mempool, (fee, id) => (mempool.get([id])[0] ? fee : undefined))],
  'pool-fee-unpooled': [
    ({ mempool }) => mapFees(mempool, () => undefined),
    ({ mempool }) => mapFees(mempool, fee => ({ ...fee, fee: 0 }))
  ],
  'pool-replaced-by': REPLACED_BY_FAULTS,
  'pool-replaced-by-block': [...REPLACED_BY_FAULTS, ({ mempool }) => wrapMethod(mempool, 'emit', () => {})],
  'pool-outranked-by': [({ mempool }) => replaceOutcome(mempool, 'add', 'obsolete', obsolete('OUTRANKED', 'no id'))],
  'pool-provided': [
    // Before the pool has applied the block.
    ({ chain, mempool }) => chain.prependListener('head', () => mempool.emit('provided', [toBytes('p')])),
    ({ mempool }) => mempool.prependListener('provided', keys => keys.push('p'))
  ],
  'pool-spender': [
    ({ mempool }) =>
      wrapMethod(mempool, 'getSpender', (originalMethod, key) => originalMethod(key) && sha256(originalMethod(key))),
    ({ mempool }) => {
      let firstSpender
      wrapMethod(mempool, 'getSpender', (originalMethod, key) => (firstSpender ??= originalMethod(key)))
    },
    ({ mempool }) => {
      let lastSpender
      wrapMethod(mempool, 'getSpender', (originalMethod, key) => (lastSpender = originalMethod(key) ?? lastSpender))
    }
  ],
  'pool-confirm': [
    ({ mempool }) => mapRemovals(mempool, () => ({ cause: 'evicted' })),
    ({ mempool }) =>
      wrapMethod(mempool, 'confirm', (originalMethod, ids) => void setImmediate(ids).then(originalMethod)),
    ({ mempool }) => wrapMethod(mempool, 'confirm', originalMethod => originalMethod([...mempool.ids()]))
  ],
  'pool-confirm-known': [
    ({ mempool }) =>
      wrapMethod(mempool, 'confirm', (originalMethod, ids) => originalMethod(ids.filter(id => mempool.get([id])[0])))
  ]
}
const CHAINLESS_RULES = ['pool-confirm', 'pool-confirm-known']

async function listAppliedRules(poolFixture) {
  const appliedRules = []
  for (const { rule, run } of conformanceChecks(poolFixture))
    if ((await run()).skipped === undefined) appliedRules.push(rule)
  return appliedRules
}

test('a pool with every optional member satisfies their rules, with a chain or without one', async t => {
  const withChain = await listAppliedRules({ ...fixture, ...COIN_FIXTURE, open: openCoinPorts })
  const withoutChain = await listAppliedRules({ ...COIN_FIXTURE, open: () => ({ mempool: new CoinPool() }) })
  t.deepEqual(
    Object.keys(COIN_POOL_FAULTS).filter(rule => !withChain.includes(rule)),
    CHAINLESS_RULES
  )
  for (const rule of [...CHAINLESS_RULES, 'pool-confirmed', 'pool-spent', 'pool-spender'])
    t.true(withoutChain.includes(rule), rule)
  t.true(withChain.includes('pool-early-confirmed'))
})

test('the memory ports satisfy every applicable rule', async t => {
  const skipped = {}
  for (const { rule, run } of conformanceChecks(fixture)) {
    const result = await run()
    if (result.skipped !== undefined && !isStoreRule(rule)) skipped[rule] = result.skipped
  }
  t.deepEqual(skipped, {
    'compact-ids': 'split() returns no txIds',
    'fork-blame': 'the fixture has no unappliableBlock()',
    'pool-head-ids': 'head gives no txIds',
    'pool-taken-back': 'the pool readmits nothing',
    'pool-fee': 'the pool has no getFee()',
    'pool-fee-confirmed': 'the fixture has no getTxFee()',
    'pool-fee-unpooled': 'the fixture has no getTxFee()',
    'pool-replaced-by': 'the fixture has no replacementTxs()',
    'pool-replaced-by-block': 'the fixture has no replacementTxs()',
    'pool-outranked-by': 'the fixture has no replacementTxs()',
    'pool-provided': 'the pool does not report their keys by subscribeProvided()',
    'pool-spender': 'the pool has no getSpender()',
    'pool-confirm': 'the chain confirms transactions',
    'pool-confirm-known': 'the chain confirms transactions'
  })
})

for (const { rule, title } of conformanceChecks(fixture)) {
  if (isStoreRule(rule)) continue
  test(`a port that breaks ${rule} fails by that name`, async t => {
    const isOptional = rule in COIN_POOL_FAULTS
    const openCoinPool = CHAINLESS_RULES.includes(rule) ? () => ({ mempool: new CoinPool() }) : openCoinPorts
    for (const injectFault of FAULTS[rule] ?? COIN_POOL_FAULTS[rule]) {
      const openPorts = () => {
        const ports = isOptional ? openCoinPool() : openMemoryPorts()
        injectFault(ports)
        return ports
      }
      const { message } = await t.throwsAsync(
        findCheck(rule, { ...(isOptional && COIN_FIXTURE), open: openPorts, unappliableBlock: fixture.block }).run,
        { code: 'RULE_BROKEN' },
        String(injectFault)
      )
      t.true(message.startsWith(`${title}; but `), message)
    }
  })
}

test("a port that never responds or closes fails with the pending operation's name", async t => {
  const waitForever = async () => new Promise(() => {})
  const openPorts = () => ({ chain: Object.assign(new MemoryChain(), { import: waitForever }), close: waitForever })
  await t.throwsAsync(findCheck('chain-import', { open: openPorts, timeoutMs: 20 }).run, {
    code: 'RULE_BROKEN',
    message: /^chain-import: .* 20 ms for import\(\)$/
  })
})

test('each check closes its ports, whether it passes, fails or is skipped', async t => {
  let closeCount = 0
  const openPorts = () => ({
    chain: new MemoryChain({ gullible: true }),
    close: () => {
      closeCount++
    }
  })
  t.deepEqual(await findCheck('chain-read', { open: openPorts }).run(), {})
  t.deepEqual(await findCheck('pool-get', { open: openPorts }).run(), { skipped: 'open() gives no mempool' })
  await t.throwsAsync(findCheck('chain-invalid', { open: openPorts }).run, { code: 'RULE_BROKEN' })
  t.is(closeCount, 3)
})

test('a fixture error is reported as BAD_FIXTURE, not as a rule violation', async t => {
  t.throws(() => conformanceChecks({ ...fixture, txs: undefined, block: 1 }), {
    code: 'BAD_FIXTURE',
    message: 'the fixture lacks txs(), block()'
  })
  await t.throwsAsync(conformanceChecks({ ...COIN_FIXTURE, open: openCoinPorts })[0].run, {
    code: 'BAD_FIXTURE',
    message: 'the fixture lacks block(), invalidBlock()'
  })
  await t.throwsAsync(findCheck('pool-add', { txs: () => [] }).run, {
    code: 'BAD_FIXTURE',
    message: /txs\(\) failed: expected an array of 3, got \[\]/
  })
  await t.throwsAsync(findCheck('chain-get', { block: () => 'text' }).run, {
    code: 'BAD_FIXTURE',
    message: /block\(\) failed/
  })
  await t.throwsAsync(findCheck('chain-get', { open: () => new MemoryChain() }).run, {
    code: 'BAD_FIXTURE',
    message: /open\(\) failed/
  })
})
