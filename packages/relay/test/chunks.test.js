import { refused, sha256 } from '@chainmesh/core'
import test from 'ava'
import { getPenalizedPeers, getState } from '../../../test/simulation/nodes.js'
import {
  addChunkNode,
  addLine,
  createBlock,
  createProvenBlock,
  createTxs,
  GENESIS_HASH,
  hasBlock,
  inSimulation,
  KIB,
  MIB,
  RULE_SETS,
  spreadBlock
} from './chunk-fixtures.js'

const BLOCK = createBlock('main', MIB)

// One link's transfer time of `BLOCK`.
const TRANSFER_MS = 1050

const getFaults = nodes => nodes.flatMap(({ faults }) => faults)

test(
  'a signed block is forwarded as it arrives, so five hops take under two transfers',
  inSimulation,
  async (t, simulation) => {
    const calls = []
    const rules = {
      signManifest: (...args) => (calls.push('sign'), RULE_SETS.signed.signManifest(...args)),
      verifyManifest: (...args) => (calls.push('verify'), RULE_SETS.signed.verifyManifest(...args))
    }
    const nodes = await addLine(simulation, 6, () => ({ rules, hasSync: true }))
    const { elapsedMs, maxCopies } = await spreadBlock(simulation, nodes, BLOCK)
    t.true(elapsedMs < 2 * TRANSFER_MS, `${elapsedMs} ms`)
    t.true(maxCopies < 1.05, `${maxCopies} copies`)
    t.deepEqual(calls, ['sign', ...Array(5).fill('verify')])
    t.deepEqual(getFaults(nodes), [])
  }
)

test(
  'the origin of a signed block uploads about one copy for four connected peers',
  inSimulation,
  async (t, simulation) => {
    const nodes = []
    for (let index = 0; index < 5; index++)
      nodes.push(await addChunkNode(simulation, { rules: RULE_SETS.signed, peers: [...nodes], hasSync: true }))
    const { elapsedMs } = await spreadBlock(simulation, nodes, BLOCK)
    t.true(elapsedMs < 2 * TRANSFER_MS, `${elapsedMs} ms`)
    t.true(nodes[0].host.up.bytes < 1.8 * BLOCK.length, `${nodes[0].host.up.bytes} bytes`)
  }
)

test('an unsigned block is downloaded from all peers that have it', inSimulation, async (t, simulation) => {
  const holders = [await addChunkNode(simulation), await addChunkNode(simulation), await addChunkNode(simulation)]
  const receiver = await addChunkNode(simulation, { peers: holders, bytesPerSecond: 10e6 })
  for (const { host } of holders.slice(1)) void host.services.blockRelay.publish([BLOCK])
  const { elapsedMs, maxCopies } = await spreadBlock(simulation, [holders[0], receiver], BLOCK)
  t.true(elapsedMs < TRANSFER_MS / 2, `${elapsedMs} ms`)
  t.true(maxCopies < 1.05, `${maxCopies} copies`)
  t.is(receiver.host.services.blockRelay.counts.bodies, 1)
})

for (const [sizeName, block] of Object.entries({ small: createBlock('small', 4 * KIB), large: BLOCK })) {
  test(
    `execution delays a prechecked ${sizeName} block once, and otherwise at each node`,
    inSimulation,
    async (t, simulation) => {
      const measureMs = async options =>
        (await spreadBlock(simulation, await addLine(simulation, 4, () => options), block)).elapsedMs
      const baseMs = await measureMs({})
      t.true((await measureMs({ importMs: 500 })) > baseMs + 1900)
      t.true((await measureMs({ importMs: 500, rules: RULE_SETS.precheck })) < baseMs + 600)
    }
  )

  test(`peers with fewer capabilities get a ${sizeName} block, and pass it on`, inSimulation, async (t, simulation) => {
    const full = { rules: RULE_SETS.signedAndPrecheck, importMs: 100 }
    const options = [full, { hasCapabilities: false }, full, full, {}, { rules: RULE_SETS.signed }, full]
    const nodes = await addLine(simulation, options.length, index => options[index])
    t.true((await spreadBlock(simulation, nodes, block)).maxCopies < (sizeName === 'small' ? 2 : 1.05))
    t.deepEqual(getFaults(nodes), [])
  })
}

for (const bytesPerSecond of [5000, 50_000, 200_000]) {
  test(
    `a node with four fast peers on a link of ${bytesPerSecond} B/s receives few duplicates, and penalises no peer`,
    inSimulation,
    async (t, simulation) => {
      const nodes = []
      for (const link of [{}, {}, {}, {}, { bytesPerSecond }])
        nodes.push(
          await addChunkNode(simulation, { rules: RULE_SETS.signed, peers: [...nodes], hasSync: true, ...link })
        )
      await simulation.run(3000)
      const { maxCopies } = await spreadBlock(simulation, nodes, createBlock('medium', 400 * KIB))
      t.true(maxCopies < 1.3, `${maxCopies} copies`)
      t.deepEqual(getFaults(nodes), [])
    }
  )
}

test(
  'after the first large block, the next takes one announcement and one round trip',
  inSimulation,
  async (t, simulation) => {
    const nodes = await addLine(simulation, 2, () => ({ latencyMs: 50, bytesPerSecond: 1e9 }))
    await simulation.run(2000)
    t.true((await spreadBlock(simulation, nodes, BLOCK)).elapsedMs < 4 * 200)
    t.true(
      (await spreadBlock(simulation, nodes, createBlock('next', MIB, { parent: sha256(BLOCK) }))).elapsedMs < 1.6 * 200
    )
  }
)

for (const ruleSet of ['none', 'signedAndPrecheck']) {
  test(
    `a short reorganisation to large blocks with rules "${ruleSet}" needs no block sync`,
    inSimulation,
    async (t, simulation) => {
      const nodes = await addLine(simulation, 4, () => ({ rules: RULE_SETS[ruleSet], hasSync: true }))
      await spreadBlock(simulation, nodes, createBlock('replaced', 4 * KIB))
      await simulation.settle(nodes[0].host.services.blockRelay.publish([BLOCK]))
      const { maxCopies } = await spreadBlock(simulation, nodes, createBlock('child', MIB, { parent: sha256(BLOCK) }))
      t.true(maxCopies < 2.1, `${maxCopies} MiB`)
      t.deepEqual(
        nodes.map(({ asked }) => asked),
        [0, 0, 0, 0]
      )
    }
  )
}

test(
  'a signed block whose short ids alone exceed maxPushBytes is forwarded as it arrives if pools lack them',
  inSimulation,
  async (t, simulation) => {
    const txs = createTxs('private', MIB, 512)
    const nodes = await addLine(simulation, 5, node => ({
      rules: RULE_SETS.signed,
      pooled: node === 0 ? txs : [],
      blockRelay: { maxPushBytes: 8 * KIB }
    }))
    t.true((await spreadBlock(simulation, nodes, createProvenBlock(GENESIS_HASH, txs))).elapsedMs < 2 * TRANSFER_MS)
  }
)

test(
  'a node whose execution falls several relayed blocks behind is not in sync',
  inSimulation,
  async (t, simulation) => {
    const nodes = await addLine(simulation, 2, index => ({ hasSync: true, importMs: index * 20_000 }))
    for (let index = 0; index < 6; index++) {
      const block = createBlock(`${index}`, 4 * KIB, { parent: nodes[0].chain.status().hash })
      await simulation.settle(nodes[0].host.services.blockRelay.publish([block]))
      await simulation.run(2000)
    }
    t.not(getState(nodes[1]).state, 'in-sync')
  }
)

const TXS = createTxs('pooled', 2 * MIB, KIB)
const POOLS = {
  'every pool lacks every third transaction': { isPooled: index => index % 3 > 0, maxCopies: 0.4 },
  'every pool lacks a third, and one lacks a few more': {
    isPooled: (index, node) => index % 3 > 0 && (node !== 2 || index % 100 > 0),
    maxCopies: 0.4
  },
  'every pool has them all': { isPooled: () => true, maxCopies: 0.02 },
  "the receivers' pools lack a fifth": { isPooled: (index, node) => node === 0 || index % 5 > 0, maxCopies: 0.25 },
  "only the origin's pool has them": { isPooled: (_, node) => node === 0, maxCopies: 1.05 },
  'only the first two pools have them': { isPooled: (_, node) => node < 2, maxCopies: 1.05 }
}

for (const [description, { isPooled, maxCopies }] of Object.entries(POOLS)) {
  for (const ruleSet of ['none', 'signed']) {
    test(
      `a node receives at most ${maxCopies} of a block with rules "${ruleSet}" if ${description}`,
      inSimulation,
      async (t, simulation) => {
        const nodes = await addLine(simulation, 4, node => ({
          rules: RULE_SETS[ruleSet],
          pooled: TXS.filter((_, index) => isPooled(index, node))
        }))
        const spread = await spreadBlock(simulation, nodes, createProvenBlock(GENESIS_HASH, TXS))
        t.true(spread.maxCopies <= maxCopies, `${spread.maxCopies} copies`)
        if (ruleSet === 'signed') t.true(spread.elapsedMs < 3 * TRANSFER_MS, `${spread.elapsedMs} ms`)
        t.deepEqual(getFaults(nodes), [])
      }
    )
  }
}

for (const [description, options, block] of [
  ['in chunks', { bytesPerSecond: 100_000 }, BLOCK],
  ['by the base protocol', { bytesPerSecond: 100_000, hasCapabilities: false }, BLOCK],
  ['and is executed', { importMs: 5000 }, BLOCK]
]) {
  test(
    `block sync does not fetch a block that arrives ${description} for several seconds`,
    inSimulation,
    async (t, simulation) => {
      const origin = await addChunkNode(simulation, { hasSync: true })
      const neighbour = await addChunkNode(simulation, { hasSync: true, peers: [origin] })
      const receiver = await addChunkNode(simulation, { hasSync: true, peers: [origin, neighbour], ...options })
      const { maxCopies } = await spreadBlock(simulation, [origin, receiver], block)
      t.true(maxCopies < 1.1, `${maxCopies} copies`)
      t.is(receiver.asked, 0)
      t.deepEqual(receiver.faults, [])
    }
  )
}

test(
  'a small block that overtakes its large parent does not make sync fetch the parent',
  inSimulation,
  async (t, simulation) => {
    const nodes = await addLine(simulation, 2, () => ({ hasSync: true, bytesPerSecond: 200_000 }))
    const child = createBlock('child', 4 * KIB, { parent: sha256(BLOCK) })
    await simulation.settle(nodes[0].host.services.blockRelay.publish([BLOCK]))
    await spreadBlock(simulation, nodes, child)
    t.is(nodes[1].asked, 0)
  }
)

test('a burst of large blocks arrives by relay alone', inSimulation, async (t, simulation) => {
  const nodes = await addLine(simulation, 3, () => ({
    rules: RULE_SETS.signedAndPrecheck,
    maxBlockBytes: 400 * KIB,
    importMs: 700
  }))
  const blocks = []
  for (let index = 0; index < 12; index++)
    blocks.push(
      createBlock(`burst ${index}`, 320 * KIB, { parent: index === 0 ? GENESIS_HASH : sha256(blocks.at(-1)) })
    )
  void nodes[0].host.services.blockRelay.publish(blocks)
  await simulation.until(() => nodes[2].chain.status().height === blocks.length, 60_000)
  t.deepEqual(getFaults(nodes), [])
})

test('a node that stops just after publishing still delivers the block', inSimulation, async (t, simulation) => {
  const nodes = await addLine(simulation, 2, () => ({}))
  await simulation.settle(nodes[0].host.services.blockRelay.publish([BLOCK]))
  await simulation.settle(nodes[0].host.stop(), 2 * TRANSFER_MS)
  await simulation.run(100)
  t.true(hasBlock(nodes[1], BLOCK))
})

test('a download continues from another peer when its source crashes', inSimulation, async (t, simulation) => {
  const holders = [await addChunkNode(simulation), await addChunkNode(simulation)]
  const receiver = await addChunkNode(simulation, { peers: holders })
  void holders[1].host.services.blockRelay.publish([BLOCK])
  simulation.clock.after(300, () => holders[1].host.crash({ silently: true }))
  t.true((await spreadBlock(simulation, [holders[0], receiver], BLOCK)).elapsedMs < 2.5 * TRANSFER_MS)
})

test('a peer with a lower block limit is offered no larger block', inSimulation, async (t, simulation) => {
  const nodes = await addLine(simulation, 2, index => ({ maxBlockBytes: BLOCK.length - index }))
  const bytesBefore = nodes[1].host.down.bytes
  await simulation.settle(nodes[0].host.services.blockRelay.publish([BLOCK]))
  await simulation.run(5000)
  t.true(nodes[1].host.down.bytes - bytesBefore < KIB)
  t.deepEqual(getFaults(nodes), [])
})

const BROKEN_RULES = {
  throws: () => {
    throw new Error('injected failure')
  },
  'never returns': async () => new Promise(() => {}),
  'returns false': () => false
}

for (const ruleName of ['precheckBlock', 'signManifest', 'verifyManifest']) {
  for (const [description, rule] of Object.entries(BROKEN_RULES)) {
    test(
      `if ${ruleName} ${description}, that is reported, no peer is penalised, and the block arrives`,
      inSimulation,
      async (t, simulation) => {
        const rules = { ...RULE_SETS.signedAndPrecheck, [ruleName]: rule }
        const nodes = await addLine(simulation, 2, () => ({
          rules,
          hasSync: true,
          blockRelay: { maxPushBytes: 16 * KIB }
        }))
        const failures = []
        for (const { host } of nodes) host.services.intake.blocks.on('failure', ({ message }) => failures.push(message))
        await spreadBlock(simulation, nodes, createBlock('broken', 64 * KIB))
        t.regex(failures[0], new RegExp(`rule ${ruleName} failed`))
        t.deepEqual(getFaults(nodes), [])
      }
    )
  }
}

test(
  'a refused manifest costs no chunk and no penalty, and block sync fetches its block',
  inSimulation,
  async (t, simulation) => {
    const rules = { ...RULE_SETS.signed, verifyManifest: () => refused('FUTURE_SLOT', 'the slot has not begun') }
    const nodes = await addLine(simulation, 2, () => ({ rules, hasSync: true }))
    t.true((await spreadBlock(simulation, nodes, BLOCK)).maxCopies < 1.05)
    t.is(nodes[1].host.services.blockRelay.counts.bodies, 0)
    t.deepEqual(getPenalizedPeers(nodes[1]), [])
  }
)
