// Block sync after the store's `invalidate` and `setHead`, over real sockets.
import { equalBytes } from '@chainmesh/core'
import { openChain } from '@chainmesh/store'
import { until } from '@chainmesh/testkit'
import test from 'ava'
import { Sandbox } from '../support/command.js'
import { extendBlocks, getHash, HEADER_GENESIS, HEADER_RULES } from '../../packages/store/test/fixtures/header-rules.js'
import { connectPeers, startNode } from '../../packages/block-sync/test/nodes.js'

const blocks = extendBlocks([HEADER_GENESIS], 60)
const fork = extendBlocks(blocks.slice(0, 21), 1, 'b')
const { header: _header, checkHeader: _checkHeader, ...PLAIN_RULES } = HEADER_RULES

async function startStoreNode(t, rules, initialBlocks) {
  const chain = await openChain({ directory: new Sandbox(t).directory, genesis: HEADER_GENESIS, rules })
  t.teardown(async () => chain.close())
  await chain.import(initialBlocks)
  return startNode(t, chain)
}

for (const [kind, rules] of Object.entries({ with: HEADER_RULES, without: PLAIN_RULES })) {
  for (const [method, hash] of Object.entries({ invalidate: getHash(blocks[21]), setHead: getHash(fork[21]) })) {
    test(`${kind} headers, ${method} does not make the node catch up, until reconsider`, async t => {
      const peer = await startStoreNode(t, rules, blocks.slice(1, 51))
      const node = await startStoreNode(t, rules, [...blocks.slice(1, 51), fork[21]])
      const { nodeState } = node.host.services.intake
      await connectPeers(node, peer)
      await until(nodeState, 'change', () => nodeState.get().state === 'in-sync')
      const events = []
      node.sync.on('syncing', () => events.push('syncing'))
      nodeState.on('change', ({ state }) => events.push(state))

      const setSyncReport = nodeState.setSyncReport.bind(nodeState)
      const excluded = Promise.withResolvers()
      nodeState.setSyncReport = report => {
        setSyncReport(report)
        if (report?.bottleneck.includes('excludes')) excluded.resolve()
      }
      await node.chain[method](hash)
      await excluded.promise
      await peer.chain.import(blocks.slice(51))
      await until(node.manager, 'head', () => node.manager.get(peer.id).head.height === 60)
      t.is(nodeState.get().state, 'in-sync')
      t.deepEqual(events, [])

      await node.chain.reconsider(getHash(blocks[21]))
      await until(node.chain, 'head', () => equalBytes(node.chain.status().hash, getHash(blocks[60])))
      t.deepEqual(node.faults, [])
    })
  }
}
