import { genesisFetcher } from '@chainmesh/block-sync'
import { equalBytes, sha256 } from '@chainmesh/core'
import { nodeManager } from '@chainmesh/node-manager'
import { makeGenesis, MemoryChain } from '@chainmesh/testkit'
import test from 'ava'
import { GENESIS, connectPeers, NETWORK, startHost, startNode, startServer } from './nodes.js'

const isExpectedGenesis = block => equalBytes(sha256(block), NETWORK)

async function startFetcherNode(t) {
  const host = await startHost(t, {
    nodeManager: nodeManager({ network: NETWORK, minPeers: 0 }),
    genesis: genesisFetcher()
  })
  return { host, fetcher: host.services.genesis }
}

test('a node that knows only the hash gets the genesis from a peer that joins later', async t => {
  const [fetcherNode, otherFetcherNode, server] = await Promise.all([
    startFetcherNode(t),
    startFetcherNode(t),
    startServer(t, [])
  ])
  const genesis = fetcherNode.fetcher.fetch(isExpectedGenesis)
  await connectPeers(fetcherNode, otherFetcherNode)
  await connectPeers(fetcherNode, server)
  t.true(equalBytes(await genesis, GENESIS))
})

test("a wrong genesis is reported as its sender's error, and another peer is tried", async t => {
  class WrongGenesisChain extends MemoryChain {
    get() {
      return makeGenesis('another')
    }
  }
  const [fetcherNode, maliciousPeer, honestPeer] = await Promise.all([
    startFetcherNode(t),
    startNode(t, new WrongGenesisChain()),
    startServer(t, [])
  ])
  await connectPeers(fetcherNode, maliciousPeer)
  const getErrorCount = ({ id }) =>
    fetcherNode.host.services.nodeManager.describe().peers.find(peer => peer.id === id).errors
  const firstCheck = Promise.withResolvers()
  const genesis = fetcherNode.fetcher.fetch(block => {
    firstCheck.resolve()
    return isExpectedGenesis(block)
  })
  await firstCheck.promise
  await connectPeers(fetcherNode, honestPeer)
  t.true(equalBytes(await genesis, GENESIS))
  t.is(getErrorCount(maliciousPeer), 1)
  t.is(getErrorCount(honestPeer), 0)
})

test('a fetch ends with its signal, with an error from its check, or when the host stops', async t => {
  const [fetcherNode, server] = await Promise.all([startFetcherNode(t), startServer(t, [])])
  const controller = new AbortController()
  const abortedFetch = fetcherNode.fetcher.fetch(isExpectedGenesis, controller)
  controller.abort(new Error('aborted by the test'))
  await t.throwsAsync(abortedFetch, { message: 'aborted by the test' })

  await connectPeers(fetcherNode, server)
  await t.throwsAsync(
    fetcherNode.fetcher.fetch(() => {
      throw new Error('injected check failure')
    }),
    { message: 'injected check failure' }
  )
  await Promise.all([
    t.throwsAsync(
      fetcherNode.fetcher.fetch(() => false),
      { code: 'STOPPED' }
    ),
    fetcherNode.host.stop()
  ])
})
