/** Fuzz targets for status messages, peer lists and signed peer records. */
import assert from 'node:assert/strict'
import { MemoryChain } from '@chainmesh/testkit'
import { generateKeyPairFromSeed } from '@libp2p/crypto/keys'
import { peerIdFromPrivateKey } from '@libp2p/peer-id'
import { PeerRecord, RecordEnvelope } from '@libp2p/peer-record'
import { multiaddr } from '@multiformats/multiaddr'
import { decodeAddresses, encodeAddresses, verifyRecord } from '../../dist/discovery/peer-records.js'
import { decodeStatus, encodeStatus } from '../../dist/status/messages.js'
import { blocks, createBytes, createDecoderTarget } from '../../../../test/fuzz/fixtures.js'

export async function createTargets() {
  const chain = new MemoryChain({ blocks })
  const record = await createSignedRecord()
  const referrals = encodeAddresses({ local: [record], remote: [record] })
  const minimalHello = { network: chain.network, run: 1 }
  const statusMessages = [
    { hello: minimalHello, head: chain.status(), record },
    {
      hello: {
        ...minimalHello,
        agent: 'chainmesh/1.2.3 (é)',
        capabilities: ['archive', 'compact-blocks'],
        limits: { maxTxBytes: 2 ** 20, maxBlockBytes: 2 ** 24 },
        forkId: createBytes(12)
      }
    },
    { ping: 1, pong: 2 },
    { goodbye: { code: 'FULL', reason: 'no free slot', referrals } }
  ]
  return {
    status: createDecoderTarget(statusMessages.map(encodeStatus), checkStatus),
    'peer lists': createDecoderTarget([referrals], decodeAddresses),
    // Half of the inputs skip signature verification, to cover records that a malicious peer could sign.
    'peer records': createDecoderTarget([record], async input =>
      (await verifyRecord(input, () => input.length % 2 === record.length % 2))?.addresses.map(address =>
        multiaddr(address)
      )
    )
  }
}

/** Asserts that all decoded text is printable, and that the fields of a hello are within their bounds. */
function checkStatus(input) {
  const { hello, goodbye } = decodeStatus(input)
  const { agent, capabilities = [], limits = {}, forkId = [] } = hello ?? {}
  for (const text of [goodbye?.code, goodbye?.reason, agent, ...capabilities])
    assert.doesNotMatch(text ?? '', /\p{Cc}/u)
  for (const limit of Object.values(limits)) assert.ok(Number.isSafeInteger(limit) && limit >= 0)
  assert.ok(capabilities.length <= 64)
  assert.ok(forkId.length <= 256)
}

async function createSignedRecord() {
  const privateKey = await generateKeyPairFromSeed('Ed25519', createBytes(32))
  const multiaddrs = [
    '/ip4/192.0.2.1/tcp/4001',
    '/ip6/2001:db8::1/tcp/4001/ws',
    '/dns4/node.example/tcp/443/tls/ws',
    '/unix/%2Fsocket'
  ].map(address => multiaddr(address))
  const record = new PeerRecord({ peerId: peerIdFromPrivateKey(privateKey), multiaddrs, seqNumber: 1n })
  return (await RecordEnvelope.seal(record, privateKey)).marshal()
}
