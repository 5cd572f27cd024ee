import test from 'ava'
import { ACCEPTED, early, invalid, refused } from '@chainmesh/core'
import { simulate } from '@chainmesh/testkit'
import { addVoter } from '../../../test/simulation/retention-scenario.js'

const SETTLE_MS = 5000

const toItems = (...texts) => texts.map(text => Buffer.from(text))
const getCodes = verdicts => verdicts.map(({ code, outcome }) => code ?? outcome)
const testSimulated = (title, run) => test(title, async t => simulate(1, async simulation => run(t, simulation)))

async function addPair(simulation, senderInit, receiverInit) {
  const sender = await addVoter(simulation, senderInit)
  const receiver = await addVoter(simulation, { peers: [sender], ...receiverInit })
  await simulation.run(SETTLE_MS)
  return [sender, receiver]
}

testSimulated(
  'a retained message outlives its author, and a restart, until its last key is released',
  async (t, simulation) => {
    const [author, holder] = await addPair(simulation, {}, { getKey: () => 1 })
    await simulation.settle(author.votes.retain(1, toItems('a', 'b')))
    await simulation.run(120_000)
    author.host.crash()
    const lateNode = await addVoter(simulation, { peers: [holder] })
    await simulation.run(SETTLE_MS)
    t.deepEqual(lateNode.accepted, ['a', 'b'])

    await holder.votes.retain('other', toItems('b'))
    t.is(holder.votes.release(1n), 2)
    lateNode.host.crash({ silently: true })
    await lateNode.host.start()
    await simulation.run(SETTLE_MS)
    t.deepEqual(lateNode.accepted, ['b'])
    t.deepEqual(holder.votes.retained, { count: 1, bytes: 1 })
  }
)

for (const [name, validate] of Object.entries({
  'refuses it': () => refused('BUSY', 'not now'),
  'finds it early': () => early(Uint8Array.of(1)),
  throws: () => {
    throw new Error('the database is down')
  }
})) {
  testSimulated(
    `a retained message reaches a peer that first ${name}, without repeated transfers`,
    async (t, simulation) => {
      const [sender, receiver] = await addPair(simulation)
      receiver.validate = validate
      await simulation.settle(sender.votes.retain(1, [Buffer.alloc(100_000)]))
      await simulation.run(200_000)
      receiver.validate = () => ACCEPTED
      receiver.votes.provide([Uint8Array.of(1)])
      await simulation.run(SETTLE_MS)
      t.is(receiver.accepted.length, 1)
      t.true(sender.host.up.bytes < 250_000)
      t.deepEqual([...sender.faults, ...receiver.faults], [])
    }
  )
}

testSimulated('a peer that returns with a message is not sent it again', async (t, simulation) => {
  const [sender, receiver] = await addPair(simulation)
  await simulation.settle(sender.votes.retain(1, [Buffer.alloc(100_000)]))
  await simulation.run(SETTLE_MS)
  simulation.partition([sender.host])
  await simulation.run(90_000)
  await simulation.settle(sender.votes.retain(1, toItems('missed')))
  simulation.heal()
  await simulation.until(() => receiver.accepted.includes('missed'), 60_000)
  t.true(sender.host.up.bytes < 150_000)
})

testSimulated('retention refuses past its limits, and keeps no rejected or released message', async (t, simulation) => {
  const node = await addVoter(simulation, { retention: { maxCount: 2, maxBytes: 5 } })
  const retainTexts = async (...texts) => getCodes(await simulation.settle(node.votes.retain(1, toItems(...texts))))
  node.validate = text => (text === 'bad' ? invalid('BAD', 'a bad vote') : ACCEPTED)
  t.deepEqual(await retainTexts('bad', 'too long'), ['BAD', 'RETENTION_FULL'])
  t.deepEqual(await retainTexts('a', 'b', 'c'), ['accepted', 'accepted', 'RETENTION_FULL'])
  t.deepEqual(await retainTexts('a'), ['known'])
  node.votes.release(1)
  const pendingCodes = retainTexts('d')
  node.votes.release(1)
  await pendingCodes
  t.deepEqual(node.votes.retained, { count: 0, bytes: 0 })
  await t.throwsAsync(node.votes.retain({}, []), { code: 'BAD_PARAMS' })
  await t.throwsAsync(addVoter(simulation, { retention: { maxCount: 0 } }), { code: 'BAD_OPTION' })
})

testSimulated('a peer that restarts in a loop is replayed a bounded number of bytes', async (t, simulation) => {
  const [sender, receiver] = await addPair(simulation, { retention: { maxBytes: 4e6 } })
  await simulation.settle(
    sender.votes.retain(
      1,
      [1, 2, 3, 4].map(byte => Buffer.alloc(1e6, byte))
    )
  )
  await simulation.run(10_000)
  const initialBytes = sender.host.up.bytes
  for (let count = 0; count < 6; count++) {
    receiver.host.crash()
    await receiver.host.start()
    await simulation.run(2500)
  }
  // The burst, 15 s of the rate, and the batch that exceeds them.
  t.true(sender.host.up.bytes - initialBytes < 5.1e6 + 15 * 2 ** 20 + 1e6)
  await simulation.until(() => receiver.accepted.length === 4, 10_000)
  t.deepEqual(receiver.faults, [])
})

testSimulated('a direct message reaches one peer each time, with its sender', async (t, simulation) => {
  const [sender, receiver] = await addPair(simulation)
  const otherNode = await addVoter(simulation, { peers: [sender, receiver] })
  await simulation.run(SETTLE_MS)
  const sendText = async text => sender.votes.send(receiver.id, Buffer.from(text))
  t.deepEqual(await simulation.settle(Promise.all(['a', 'a', ''].map(sendText))), Array(3).fill('accepted'))
  receiver.validate = () => refused('BUSY', 'not now')
  t.is(await simulation.settle(sendText('a')), 'refused')
  await simulation.run(SETTLE_MS)
  t.deepEqual(
    receiver.direct,
    ['a', 'a', ''].map(text => ({ text, peer: sender.id }))
  )
  t.deepEqual([...receiver.accepted, ...otherNode.accepted, ...otherNode.direct], [])
})

testSimulated('a replay that the peer refuses does not delay a direct message', async (t, simulation) => {
  const [sender, receiver] = await addPair(simulation)
  receiver.validate = item => (item.length > 1 ? refused('LARGE', 'large') : ACCEPTED)
  await simulation.settle(
    sender.votes.retain(
      1,
      Array.from({ length: 8 }, (_, index) => Buffer.alloc(1e6, index))
    )
  )
  for (let count = 0; count < 10; count++) {
    await simulation.run(1500)
    t.is(await simulation.settle(sender.votes.send(receiver.id, Buffer.of(1), { timeoutMs: 500 })), 'accepted')
  }
})

testSimulated('a node without a direct listener validates no direct message', async (t, simulation) => {
  const [sender, receiver] = await addPair(simulation)
  receiver.votes.removeAllListeners('direct')
  receiver.validate = () => t.fail('validate was called')
  await t.throwsAsync(simulation.settle(sender.votes.send(receiver.id, Buffer.of(1))), { code: 'UNSUPPORTED_PROTOCOL' })
  t.deepEqual([...sender.faults, ...receiver.faults], [])
})

for (const [name, receiverInit, code] of [
  ['the capability', { hasCapabilities: false }, 'UNSUPPORTED_PROTOCOL'],
  ['the topic', { name: 'other' }, 'UNSUPPORTED_PROTOCOL'],
  ['the capacity', { maxItemBytes: 100 }, 'TOO_LARGE']
]) {
  testSimulated(`a peer without ${name} fails a send, and no peer is penalised`, async (t, simulation) => {
    const [sender, receiver] = await addPair(simulation, { maxItemBytes: 4e6 }, receiverInit)
    for (const item of [Buffer.alloc(200), Buffer.alloc(2e6)]) {
      await t.throwsAsync(simulation.settle(sender.votes.send(receiver.id, item)), { code })
      await simulation.settle(sender.votes.retain(1, [item]))
    }
    await simulation.run(60_000)
    t.deepEqual([...sender.faults, ...receiver.faults], [])
    await t.throwsAsync(sender.votes.send(sender.id, Buffer.of(1)), { code: 'NOT_CONNECTED' })
  })
}
