import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './peers_pb.js'

export type Addresses = MessageFields<generated.Addresses>
export const Addresses = createCodec(generated.AddressesSchema)

export const PeerRecordPayload = createCodec(generated.PeerRecordSchema)
