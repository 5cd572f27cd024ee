import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './mempool-sync_pb.js'

export type OpenQuery = MessageFields<generated.Query_Open>

/** The generated types, with cursors as numbers. */
export type Query = Omit<MessageFields<generated.Query>, 'open' | 'list'> & { open?: OpenQuery; list?: number }
export type Reply = Omit<MessageFields<generated.Reply>, 'cursor'> & { cursor: number }

const queryCodec = createCodec(generated.QuerySchema)
const replyCodec = createCodec(generated.ReplySchema)

export const Query = {
  encode({ list, ...fields }: Partial<Query>): Uint8Array {
    return queryCodec.encode({ ...fields, list: list === undefined ? undefined : BigInt(list) })
  },

  decode(bytes: Uint8Array): Query {
    const { list, ...fields } = queryCodec.decode(bytes)
    return { ...fields, list: list === undefined ? undefined : Number(list) }
  }
}

export const Reply = {
  encode({ cursor = 0, ...fields }: Partial<Reply>): Uint8Array {
    return replyCodec.encode({ ...fields, cursor: BigInt(cursor) })
  },

  decode(bytes: Uint8Array): Reply {
    const { cursor, ...fields } = replyCodec.decode(bytes)
    return { ...fields, cursor: Number(cursor) }
  }
}
