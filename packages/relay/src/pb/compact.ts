import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './compact_pb.js'

export type Parcel = MessageFields<generated.Parcel>
export const Parcel = createCodec(generated.ParcelSchema)

export type PartsQuery = MessageFields<generated.PartsQuery>
export const PartsQuery = createCodec(generated.PartsQuerySchema)
