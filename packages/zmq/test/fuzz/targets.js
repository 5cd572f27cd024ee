/** Fuzz targets for the frames that a publisher receives, and the notifications that a subscriber receives. */
import { decodeNotification } from '@chainmesh/zmq/messages'
import { TOPICS } from '../../dist/messages/notification.js'
import { decodeSequence } from '../../dist/sequence.js'
import { HANDSHAKE, ZmtpFrameDecoder } from '../../dist/socket/zmtp.js'
import { SubscriptionSet } from '../../dist/subscriptions.js'
import { mutateBytes, mutateJson } from '../../../../test/fuzz/mutators.js'

const id = 'ab'.repeat(32)
const tx = {
  version: 2,
  unlock_time: 0,
  inputs: [{ to_key: { amount: 0, key_offsets: [1, 2], key_image: id } }, { gen: { height: 5 } }],
  outputs: [{ amount: 1, to_tagged_key: { key: id, view_tag: 'ab' } }],
  extra: id,
  signatures: [],
  ringct: { type: 0 }
}
const encodeFrame = ([topic, body]) => `${topic}:${JSON.stringify(body)}`

const notifications = Object.entries({
  'json-minimal-chain_main': { first_height: 1, first_prev_id: id, ids: [id] },
  'json-minimal-txpool_add': [{ id, blob_size: 1, weight: 1, fee: 1 }],
  'json-full-chain_main': [
    { major_version: 1, minor_version: 1, timestamp: 1, prev_id: id, nonce: 1, miner_tx: tx, tx_hashes: [id] }
  ],
  'json-full-txpool_add': [tx],
  'json-full-miner_data': {
    major_version: 1,
    height: 1,
    prev_id: id,
    seed_hash: id,
    difficulty: '0x1',
    median_weight: 1,
    already_generated_coins: 1,
    tx_backlog: [{ id, weight: 1, fee: 1 }]
  }
}).map(encodeFrame)

const sequenceFrame = encodeFrame([
  'sequence',
  [
    { seq: 0, event: 'block_connected', id, height: 1, prev_id: id },
    { seq: 1, event: 'tx_removed', id, cause: 'evicted' }
  ]
])

export async function createTargets() {
  return {
    'zmq subscriptions': {
      samples: ['\x01json-full', '\x01json-minimal-chain_main:{'],
      mutateInput: mutateBytes,
      runInput: input => new SubscriptionSet(TOPICS).applyFrame(input)
    },
    'zmq frames': {
      samples: [Buffer.concat([HANDSHAKE, Buffer.from('\x00\x05\x01json')])],
      mutateInput: mutateBytes,
      runInput: input => new ZmtpFrameDecoder().decode(input),
      rejectionCodes: ['PROTOCOL_VIOLATION']
    },
    'zmq notifications': {
      samples: notifications,
      mutateInput: mutateJson,
      runInput: decodeNotification,
      rejectionCodes: ['BAD_NOTIFICATION']
    },
    'zmq sequence': {
      samples: [sequenceFrame],
      mutateInput: mutateJson,
      runInput: decodeSequence,
      rejectionCodes: ['BAD_NOTIFICATION']
    }
  }
}
