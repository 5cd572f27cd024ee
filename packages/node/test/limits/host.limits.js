/** The host's limits on connections that have not completed their handshake. */
import { execFile, spawnSync } from 'node:child_process'
import { fileURLToPath } from 'node:url'
import { promisify } from 'node:util'
import { createNode } from '@chainmesh/node'
import { MemoryChain, MemoryPool } from '@chainmesh/testkit'
import { StreamMessageEvent } from '@libp2p/interface'
import { multiaddrConnectionPair } from '@libp2p/utils'
import test from 'ava'
import { NAMESPACE_ARGS } from '../../../../test/limits/fixtures.js'
import { createArray, testUpperBound } from '../../../../test/support/limits.js'

const hasNamespaces = spawnSync('unshare', [...NAMESPACE_ARGS, 'true']).status === 0

const TITLE =
  'a non-loopback listener accepts 10 of 11 connections from one address and 256 of 257 handshakes, which time out after 10 s'

async function checkPublicHostLimits(t) {
  const scriptPath = fileURLToPath(new URL('public-host.js', import.meta.url))
  const { stdout } = await promisify(execFile)(
    'unshare',
    [...NAMESPACE_ARGS, process.execPath, '--max-old-space-size=512', scriptPath],
    { timeout: 120_000 }
  )
  const { handshakeMs, ...acceptedCounts } = JSON.parse(stdout)
  t.deepEqual(acceptedCounts, { fromOneAddress: 10, fromManyAddresses: 256 })
  t.true(handshakeMs > 9900 && handshakeMs < 13_000, `${handshakeMs} ms`)
}
if (hasNamespaces) test(TITLE, checkPublicHostLimits)
else test.skip(`${TITLE} (a network namespace requires root, unshare and ip)`, checkPublicHostLimits)

const ADDRESS_TITLE =
  'the public address of a host that listens on 0.0.0.0 is shared and dialled, unless its announceFilter hides it'

async function checkPublicAddress(t) {
  const scriptPath = fileURLToPath(new URL('public-address.js', import.meta.url))
  const { stdout } = await promisify(execFile)('unshare', [...NAMESPACE_ARGS, process.execPath, scriptPath], {
    timeout: 60_000
  })
  t.deepEqual(JSON.parse(stdout), { isListed: true, dialledIps: ['77.0.0.1', '77.0.0.1', null] })
}
if (hasNamespaces) test(ADDRESS_TITLE, checkPublicAddress)
else test.skip(`${ADDRESS_TITLE} (a network namespace requires root, unshare and ip)`, checkPublicAddress)

/** Encodes a yamux window update with the SYN flag, which opens a stream. */
function encodeSynHeader(index) {
  const header = Buffer.from('000100010000000000000000', 'hex')
  header.writeUInt32BE(2 * index + 1, 4)
  return header
}

testUpperBound('streams opened before a connection is ready', 64, async (streamCount, t) => {
  const node = await createNode({ chain: new MemoryChain(), mempool: new MemoryPool() })
  t.teardown(node.stop)
  const [, inboundConnection] = multiaddrConnectionPair()
  const muxer = node.host.components.upgrader.getStreamMuxers().get('/yamux/1.0.0').createStreamMuxer(inboundConnection)
  t.teardown(() => muxer.abort(new Error('test teardown')))
  inboundConnection.dispatchEvent(new StreamMessageEvent(Buffer.concat(createArray(streamCount, encodeSynHeader))))
  return muxer.status === 'open'
})
