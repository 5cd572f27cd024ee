import { createCodec } from '@chainmesh/core/internal'
import * as generated from './messages_pb.js'

export const MessageQuery = createCodec(generated.MessageQuerySchema)

export const MessageReply = createCodec(generated.MessageReplySchema)
