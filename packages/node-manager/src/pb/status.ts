import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './status_pb.js'

export type Status = MessageFields<generated.Status>
export const Status = createCodec(generated.StatusSchema)

export type WireHead = MessageFields<generated.Status_Head>
export type WireHello = MessageFields<generated.Status_Hello>
