import { once } from 'node:events'
import { cp } from 'node:fs/promises'
import { createServer } from 'node:net'
import { requestResponse, toHex } from '@chainmesh/core'
import { createGenesis, openLedger, proposer, signBlock } from '@chainmesh/ledger'
import { createBootstrapNode, createNode } from '@chainmesh/node'
import { connect, startProxy, until } from '@chainmesh/testkit'
import test from 'ava'
import { authorities, createTempDirectory } from './fixtures.js'

const [key] = authorities
const genesis = createGenesis({ blockIntervalMs: 50, authorities: [key.address], accounts: [] })

/** `firstError` resolves with the first error of the proposer. */
async function startNode(t, { path, propose = false, blocks = [], ...init } = {}) {
  const ledger = await openLedger({
    path: path ?? (await createTempDirectory(t)),
    genesis,
    workers: 1,
    onEquivocation() {}
  })
  await ledger.chain.import(blocks)
  const { promise: firstError, resolve } = Promise.withResolvers()
  const services = { ...(propose && { proposer: proposer({ ledger, key, onError: resolve }) }), ...init.services }
  const node = await createNode({ ...ledger, ...init, services })
  const stopNode = async () => node.stop().then(ledger.close)
  t.teardown(stopNode)
  const waitForHeight = async height => until(ledger.chain, 'head', () => ledger.chain.status().height >= height)
  return { ...ledger, node, firstError, stop: stopNode, waitForHeight }
}

function createBranch({ chain: { network, genesis: parent } }, slots) {
  return slots.map(slot => (parent = signBlock(key, { network, parent, slot, txs: [] })))
}

/** An address that refuses connections until `proxy.retarget` is called. */
async function createUnreachableAddress(t) {
  const proxy = await startProxy()
  t.teardown(async () => proxy.close())
  return { proxy, address: `/ip4/127.0.0.1/tcp/${proxy.port}` }
}

for (const copyHeight of [0, 3]) {
  test(`an authority restored from a copy at height ${copyHeight} signs nothing until it has caught up`, async t => {
    const copyPath = await createTempDirectory(t)
    const firstNode = await startNode(t, { propose: copyHeight > 0 })
    await firstNode.waitForHeight(copyHeight)
    await firstNode.stop()
    await cp(firstNode.path, copyPath, { recursive: true })
    const originalNode = await startNode(t, { path: firstNode.path, propose: true })
    const follower = await startNode(t, { bootstrap: originalNode.node.addresses })
    await follower.waitForHeight(copyHeight + 20)
    await originalNode.stop()

    const { proxy, address } = await createUnreachableAddress(t)
    const restoredNode = await startNode(t, { path: copyPath, propose: true, bootstrap: [address] })
    const restoredHeight = restoredNode.chain.status().height
    // A peer that received its blocks from the copy is no evidence of being current.
    await connect((await startNode(t, { nodeManager: { minPeers: 0 } })).node.host, restoredNode.node.host)
    t.like(await restoredNode.firstError, { code: 'NOT_CAUGHT_UP' })
    t.is(restoredNode.chain.status().height, restoredHeight)

    const head = follower.chain.status()
    const disconnectedBlocks = []
    restoredNode.chain.on('head', ({ disconnected }) => disconnectedBlocks.push(...disconnected))
    proxy.retarget(follower.node.listening[0])
    await follower.waitForHeight(head.height + 2)
    t.deepEqual([toHex(follower.chain.hashAt(head.height)), disconnectedBlocks], [toHex(head.hash), []])
  })
}

test('a bootstrap node lets a new network start, and stops an authority that has lost its chain', async t => {
  const bootstrapNode = await createBootstrapNode({})
  t.teardown(bootstrapNode.stop)
  const init = { propose: true, bootstrap: bootstrapNode.addresses }
  const originalNode = await startNode(t, init)
  await originalNode.waitForHeight(2)
  await originalNode.stop()

  const restoredNode = await startNode(t, init)
  t.like(await restoredNode.firstError, { code: 'NOT_CAUGHT_UP' })
  t.is(restoredNode.chain.status().height, 0)
})

test('an authority whose only bootstrap address is its own starts its network', async t => {
  const server = createServer()
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const address = `/ip4/127.0.0.1/tcp/${server.address().port}`
  await once(server.close(), 'close')
  const { waitForHeight } = await startNode(t, { propose: true, listen: [address], bootstrap: [address] })
  await t.notThrowsAsync(waitForHeight(1))
})

test('one key on two nodes is counted by every node, and stops both until one is restarted', async t => {
  const isolatedInit = { nodeManager: { minPeers: 0 } }
  const heavierNode = await startNode(t, { ...isolatedInit, propose: true })
  await heavierNode.waitForHeight(5)
  const lighterNode = await startNode(t, { ...isolatedInit, propose: true })
  // It connects only to the heavier branch, and so never receives a block of the other.
  const observer = await startNode(t, { ...isolatedInit, rpc: {} })
  await connect(observer.node.host, heavierNode.node.host)
  await lighterNode.waitForHeight(5)
  await connect(lighterNode.node.host, heavierNode.node.host)

  for (const { firstError } of [heavierNode, lighterNode]) t.like(await firstError, { code: 'EQUIVOCATION' })
  const lateJoiner = await startNode(t, isolatedInit)
  await connect(lateJoiner.node.host, observer.node.host)
  for (const { equivocations, node } of [heavierNode, lighterNode, observer, lateJoiner]) {
    await until(equivocations, 'equivocation', () => node.status().equivocations > 0)
  }
  t.regex(await (await fetch(`${observer.node.rpcUrl}/metrics`)).text(), /^chainmesh_equivocations_total [1-9]/m)

  await Promise.all([heavierNode.stop(), lighterNode.stop()])
  const restartedNode = await startNode(t, {
    path: heavierNode.path,
    propose: true,
    bootstrap: observer.node.addresses
  })
  await until(restartedNode.equivocations, 'equivocation', () => restartedNode.equivocations.count > 0)
  await observer.waitForHeight(restartedNode.chain.status().height + 3)
})

test('a forged equivocation proof bans its sender, and is not counted', async t => {
  const honestNode = await startNode(t)
  const services = { equivocations: requestResponse({ name: 'equivocations', handler: request => request }) }
  const [block] = createBranch(honestNode, [1])
  const forgedBlock = Buffer.from(block).fill(7, 1, 33)
  for (const proof of [[block, forgedBlock], [block, block], [block.subarray(1)], createBranch(honestNode, [1, 2])]) {
    const { node } = await startNode(t, { services, nodeManager: { minPeers: 0 } })
    await connect(node.host, honestNode.node.host)
    await Promise.allSettled([node.services.equivocations.request(honestNode.node.peerId, proof)])
    t.true(honestNode.node.services.nodeManager.describe().bans.some(({ peer }) => peer === node.peerId))
  }
  t.is(honestNode.equivocations.count, 0)
})

test('a node reports that it is behind only while its head is old and it has reason to expect a newer one', async t => {
  const isolatedNode = await startNode(t)
  t.is(isolatedNode.node.status().behind, undefined)

  const { proxy, address } = await createUnreachableAddress(t)
  const follower = await startNode(t, { bootstrap: [address] })
  t.regex(follower.node.status().behind, /has not reached any peer/)

  const source = await startNode(t, { blocks: createBranch(isolatedNode, [1, 2, 3]), nodeManager: { minPeers: 0 } })
  const behindOnJoin = once(follower.node.services.nodeManager, 'join').then(() => follower.node.status().behind)
  proxy.retarget(source.node.listening[0])
  t.regex(await behindOnJoin, /at height 0, and its peers are at height 3/)
  await follower.waitForHeight(3)
  t.is(follower.node.status().behind, undefined)
})
