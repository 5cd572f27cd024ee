/** The count limits of the relay's decoders. No public API sends a message that exceeds them. */
import { packItems } from '@chainmesh/core'
import { decodeEnvelope } from '../dist/block-envelope.js'
import { Parcel } from '../dist/pb/compact.js'
import { Demand, Offer } from '../dist/pb/relay.js'
import { decodeDemand, decodeOffer } from '../dist/wire.js'
import { createArray, MIB, testRejectionAbove } from '../../../test/support/limits.js'

const VIOLATION = { code: 'PROTOCOL_VIOLATION' }
const packEmptyItems = itemCount => packItems(createArray(itemCount, () => new Uint8Array()))
const roundTripOffer = fields => decodeOffer(Offer.encode(fields))

testRejectionAbove('pushed bodies in an offer', 4096, VIOLATION, bodyCount =>
  roundTripOffer({ pushed: packEmptyItems(bodyCount), labels: new Uint8Array(bodyCount) })
)
testRejectionAbove('pulled bodies in an offer', 4096, VIOLATION, bodyCount =>
  roundTripOffer({ pulled: packEmptyItems(bodyCount) })
)
for (const [fieldName, recordBytes] of Object.entries({ announced: 10, announcedLarge: 14, missing: 8 })) {
  testRejectionAbove(`${fieldName} records in an offer`, 4096, VIOLATION, recordCount =>
    roundTripOffer({ [fieldName]: new Uint8Array(recordCount * recordBytes) })
  )
}
testRejectionAbove('pulls in a demand', 4096, VIOLATION, pullCount =>
  decodeDemand(Demand.encode({ pulls: new Uint8Array(8 * pullCount) }))
)
testRejectionAbove('transactions in a compact block', 262_144, VIOLATION, txCount =>
  decodeEnvelope(
    Parcel.encode({ id: new Uint8Array(32), salt: new Uint8Array(8), size: MIB, shortIds: new Uint8Array(6 * txCount) })
  )
)
