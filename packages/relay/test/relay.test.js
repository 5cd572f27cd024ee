import { once } from 'node:events'
import { ACCEPTED, early, invalid, packItems, refused, sha256, unpackItems } from '@chainmesh/core'
import { relay, txRelay } from '@chainmesh/relay'
import { connect, makeBlock, makeBranch, until } from '@chainmesh/testkit'
import test from 'ava'
import {
  encodeAnnouncement,
  createTxs,
  getOutcomes,
  startScriptedPeer,
  startLine,
  startNode,
  toText,
  createTx
} from './fixtures.js'

test('transactions published anywhere reach every node of a mesh, and each node validates each once', async t => {
  let validationCount = 0
  const nodes = await startLine(t, 5, {
    pool: {
      judge: () => {
        validationCount++
        return ACCEPTED
      }
    }
  })
  await Promise.all(
    [
      [0, 2],
      [0, 4],
      [1, 3],
      [1, 4]
    ].map(async ([a, b]) => connect(nodes[a].host, nodes[b].host))
  )
  let acceptedCount = 0
  nodes[3].txRelay.on('accepted', arrivals => {
    acceptedCount += arrivals.length
  })
  await Promise.all(nodes.map(async node => node.txRelay.publish(createTxs(node.id, 400))))
  await Promise.all(nodes.map(async node => node.waitForPoolSize(2000)))
  await until(nodes[3].txRelay, 'accepted', () => acceptedCount >= 2000)
  t.is(validationCount, 5 * 2000)
  t.is(acceptedCount, 2000)
})

test('publish returns each verdict, and only accepted items are forwarded', async t => {
  const node = await startNode(t, {
    pool: {
      judge: item =>
        toText(item) === 'later'
          ? refused('FULL', 'the pool is full')
          : toText(item) === 'bad'
            ? invalid('BAD', 'rejected by the test rules')
            : ACCEPTED
    }
  })
  const peer = await startScriptedPeer(t, node)
  const verdicts = await node.txRelay.publish([createTx('bad'), createTx('later'), createTx('good'), createTx('good')])
  t.deepEqual(getOutcomes(verdicts), ['invalid', 'refused', 'accepted', 'known'])
  const { announced } = await peer.readOfferWith('announced')
  t.is(announced.length, 10)
  await peer.sendDemand({ pulls: announced.subarray(0, 8) })
  t.deepEqual(unpackItems((await peer.readOfferWith('pulled')).pulled, 10).map(toText), ['good'])
})

test('a proposed block is imported like any other, and an invalid one is not forwarded', async t => {
  const nodes = await startLine(t, 3)
  const { network } = nodes[0].chain
  t.deepEqual(getOutcomes(await nodes[0].blockRelay.publish([makeBlock(network, { invalid: true })])), ['invalid'])
  const blocks = makeBranch(network, 3, { blockBytes: 600_000 })
  t.deepEqual(getOutcomes(await nodes[0].blockRelay.publish(blocks)), ['accepted', 'accepted', 'accepted'])
  await nodes[2].waitForHeight(3)
  t.deepEqual(nodes[2].chain.status().hash, sha256(blocks[2]))
  t.deepEqual(nodes[1].getBannedPeers(), [])
})

test('the sender of an invalid transaction is banned, and the transaction is not forwarded', async t => {
  const [a, b] = await startLine(t, 2)
  const peer = await startScriptedPeer(t, a)
  const leaveEvent = once(a.nodeManager, 'leave')
  await peer.pushItems([createTx('fine'), createTx('bad')])
  await Promise.all([leaveEvent, b.waitForPoolSize(1)])
  t.deepEqual(a.getBannedPeers(), [peer.id])
  t.deepEqual(b.getBannedPeers(), [])
})

test('the receiver chooses whether it gets bodies or ids, but a large item is always announced', async t => {
  const node = await startNode(t)
  const peer = await startScriptedPeer(t, node)
  await node.txRelay.publish([createTx('first')])
  const { announced, pushed } = await peer.readOfferWith('announced')
  t.is(pushed.length, 0)
  await peer.sendDemand({ routes: new Uint8Array(32).fill(0xff), pulls: announced.subarray(0, 8) })
  await peer.readOfferWith('pulled')
  await node.txRelay.publish([createTx('second'), createTx('large', 20_000)])
  const offer = await peer.readOfferWith('pushed')
  t.deepEqual(unpackItems(offer.pushed, 10).map(toText), ['second'])
  t.is(offer.announcedLarge.length, 14)
})

test('a body that is announced and not pushed is pulled', async t => {
  const node = await startNode(t)
  const peer = await startScriptedPeer(t, node)
  await peer.announceItems([createTx('late')])
  t.deepEqual([...(await peer.readPulls())], [...encodeAnnouncement(createTx('late')).subarray(0, 8)])
  await peer.sendOffer({ pulled: packItems([createTx('late')]) })
  await node.waitForPoolSize(1)
  t.true(node.mempool.has(sha256(createTx('late'))))
})

test('one announcement permits one pull, and repeated pulls get missing', async t => {
  const node = await startNode(t)
  const peer = await startScriptedPeer(t, node)
  await node.txRelay.publish([createTx('large', 50_000)])
  const shortId = (await peer.readOfferWith('announcedLarge')).announcedLarge.subarray(0, 8)
  await peer.sendDemand({ pulls: Buffer.concat([shortId, shortId, shortId]) })
  const { pulled, missing } = await peer.readOfferWith('pulled')
  t.is(unpackItems(pulled, 10).length, 1)
  t.is(missing.length, 16)
})

test('relay continues as peers join and leave', async t => {
  const [a, b, c] = await startLine(t, 3)
  await a.txRelay.publish([createTx(1)])
  await c.waitForPoolSize(1)
  await b.host.stop()
  await connect(a.host, c.host)
  await a.txRelay.publish([createTx(2)])
  await c.waitForPoolSize(2)
  t.true(c.mempool.has(sha256(createTx(2))))
})

test('stop flushes the queued items', async t => {
  const [a, b] = await startLine(t, 2, { settings: { flushTimeoutMs: 60_000 } })
  await a.txRelay.publish(createTxs('last', 5000, 250))
  await a.host.stop()
  await b.waitForPoolSize(5000)
  await t.throwsAsync(a.txRelay.publish([createTx('too late')]), { code: 'NOT_RUNNING' })
})

test('a peer that reads nothing delays stop only until flushTimeoutMs', async t => {
  const node = await startNode(t, { settings: { flushTimeoutMs: 50 } })
  await startScriptedPeer(t, node)
  await node.txRelay.publish(createTxs('unread', 5000, 250))
  await node.host.stop()
  t.is(node.host.status, 'stopped')
})

for (const [name, frame] of Object.entries({
  'bytes that do not decode': Uint8Array.of(0x12, 0xff),
  'a second salt': { salt: 1 },
  'a response without a pull': { pulled: packItems([createTx('unasked')]) },
  'a truncated record': { announced: new Uint8Array(9) },
  'an item over the limit': { pushed: packItems([createTx('huge', 1024 * 1024 + 1)]), labels: Uint8Array.of(0) }
})) {
  test(`${name} closes the channel, and is reported as an error`, async t => {
    const node = await startNode(t)
    const peer = await startScriptedPeer(t, node)
    await (frame instanceof Uint8Array ? peer.channel.write(frame) : peer.sendOffer(frame))
    await t.throwsAsync(peer.readPulls())
    t.regex(JSON.stringify(node.nodeManager.describe()), /tx-relay: /)
    t.is(node.mempool.size, 0)
  })
}

test("a chain's own messages are validated once, and wait for their needs", async t => {
  const startVoter = async () => {
    const acceptedVotes = []
    const validate = votes =>
      votes.map(vote => {
        if (toText(vote) === 'commit' && !acceptedVotes.includes('prepare')) return early(sha256(createTx('prepare')))
        acceptedVotes.push(toText(vote))
        return ACCEPTED
      })
    return { acceptedVotes, ...(await startNode(t, { services: { votes: relay({ name: 'votes', validate }) } })) }
  }
  const [a, b] = await Promise.all([startVoter(), startVoter()])
  await connect(a.host, b.host)
  b.votes.on('accepted', async () => {
    throw new Error('injected listener failure')
  })
  t.deepEqual(getOutcomes(await a.votes.publish([createTx('commit')])), ['early'])
  await a.votes.publish([createTx('prepare')])
  await until(b.votes, 'accepted', () => b.acceptedVotes.length === 2)
  t.deepEqual(getOutcomes(await b.votes.publish([createTx('commit')])), ['known'])
  t.deepEqual(
    [a.acceptedVotes, b.acceptedVotes],
    [
      ['prepare', 'commit'],
      ['prepare', 'commit']
    ]
  )
})

test('a batch for which validate returned a non-verdict can be published again', async t => {
  const verdicts = [[ACCEPTED, false], [ACCEPTED]]
  const { votes } = await startNode(t, {
    services: { votes: relay({ name: 'votes', validate: () => verdicts.shift() }) }
  })
  await t.throwsAsync(votes.publish([createTx('good'), createTx('odd')]), { code: 'PORT_FAILURE' })
  t.deepEqual(getOutcomes(await votes.publish([createTx('good')])), ['accepted'])
})

test('validate must return one verdict for each item', async t => {
  const { votes } = await startNode(t, { services: { votes: relay({ name: 'votes', validate: () => [ACCEPTED] }) } })
  await t.throwsAsync(votes.publish([createTx('first'), createTx('second')]), {
    code: 'PORT_FAILURE',
    message: /expected 2 verdicts, got 1/
  })
  t.deepEqual(getOutcomes(await votes.publish([createTx('first')])), ['accepted'])
})

test('the errors for invalid options and arguments name them', async t => {
  t.throws(() => txRelay({ pullTimeoutMs: 0 }), { code: 'BAD_OPTION', message: /pullTimeoutMs/ })
  await t.throwsAsync((await startNode(t)).txRelay.publish(createTx('not a list')), {
    code: 'BAD_PARAMS',
    message: 'items must be an array of Uint8Arrays'
  })
})
