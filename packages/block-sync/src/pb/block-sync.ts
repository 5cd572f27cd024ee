import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './block-sync_pb.js'

/** The generated type, with heights as numbers. One above 2^53 - 1 decodes to an unsafe integer. */
export interface Query {
  hashes?: Query.Hashes | undefined
  blocks?: Query.Blocks | undefined
  genesis: boolean
}

export declare namespace Query {
  interface Hashes {
    heights: number[]
  }

  interface Checkpoint {
    height: number
    hash: Uint8Array
  }

  interface Blocks {
    from: number
    ends: Checkpoint[]
    maxBytes: number
  }
}

const queryCodec = createCodec(generated.QuerySchema)

export const Query = {
  encode({ hashes, blocks, genesis }: Partial<Query>): Uint8Array {
    return queryCodec.encode({
      hashes: hashes && { heights: hashes.heights.map(BigInt) },
      blocks: blocks && {
        from: BigInt(blocks.from),
        ends: blocks.ends.map(({ height, hash }) => ({ height: BigInt(height), hash })),
        maxBytes: blocks.maxBytes
      },
      genesis
    })
  },

  decode(bytes: Uint8Array): Query {
    const { hashes, blocks, genesis } = queryCodec.decode(bytes)
    return {
      hashes: hashes && { heights: hashes.heights.map(Number) },
      blocks: blocks && {
        from: Number(blocks.from),
        ends: blocks.ends.map(({ height, hash }) => ({ height: Number(height), hash })),
        maxBytes: blocks.maxBytes
      },
      genesis
    }
  }
}

export type Reply = MessageFields<generated.Reply>
export type ReplyStatus = generated.Reply_Status
export const Reply = { ...createCodec(generated.ReplySchema), Status: generated.Reply_Status }

export interface HeadersQuery {
  from: number
  count: number
  maxBytes: number
}

const headersQueryCodec = createCodec(generated.HeadersQuerySchema)

export const HeadersQuery = {
  encode({ from, count, maxBytes }: HeadersQuery): Uint8Array {
    return headersQueryCodec.encode({ from: BigInt(from), count, maxBytes })
  },

  decode(bytes: Uint8Array): HeadersQuery {
    const { from, count, maxBytes } = headersQueryCodec.decode(bytes)
    return { from: Number(from), count, maxBytes }
  }
}
