import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './relay_pb.js'

export type Offer = MessageFields<generated.Offer>
export const Offer = createCodec(generated.OfferSchema)

export type Demand = MessageFields<generated.Demand>
export const Demand = createCodec(generated.DemandSchema)
