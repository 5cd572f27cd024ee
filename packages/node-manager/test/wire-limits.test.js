/** The limits of the status and peer list decoders. No public API sends a message that exceeds them. */
import test from 'ava'
import { decodeAddresses, encodeAddresses } from '../dist/discovery/peer-records.js'
import { decodeStatus, encodeStatus } from '../dist/status/messages.js'
import { createArray, testRejectionAbove } from '../../../test/support/limits.js'
import { StatusSchema } from '../dist/pb/status_pb.js'
import { checkMessageVectors } from '../../../test/support/spec-vectors.js'

const VIOLATION = { code: 'PROTOCOL_VIOLATION' }
const roundTripHead = overrides =>
  decodeStatus(
    encodeStatus({ head: { height: 1, hash: new Uint8Array(32), weight: 1n, finalized: 0, lowest: 0, ...overrides } })
  )

testRejectionAbove("bytes in a network's hash", 64, VIOLATION, bytes =>
  decodeStatus(encodeStatus({ hello: { network: new Uint8Array(bytes), run: 1 } }))
)
testRejectionAbove("bytes in a head's hash", 64, VIOLATION, bytes => roundTripHead({ hash: new Uint8Array(bytes) }))
testRejectionAbove("bits in a head's weight", 512n, VIOLATION, bits => roundTripHead({ weight: 2n ** bits - 1n }))
testRejectionAbove("a head's height", Number.MAX_SAFE_INTEGER, VIOLATION, height => roundTripHead({ height }))
testRejectionAbove('peer records in a response', 32, VIOLATION, recordCount =>
  decodeAddresses(encodeAddresses({ local: createArray(recordCount, () => new Uint8Array(1)), remote: [] }))
)

test("status messages match the specification's vectors", t => {
  checkMessageVectors(t, StatusSchema, bytes => encodeStatus(decodeStatus(bytes)))
})
