import { createCodec, type MessageFields } from '../protobuf.js'
import * as generated from './exchange_pb.js'

export type Request = MessageFields<generated.Request>
export const Request = createCodec(generated.RequestSchema)

export type Response = MessageFields<generated.Response>
export const Response = { ...createCodec(generated.ResponseSchema), Status: generated.Response_Status }
