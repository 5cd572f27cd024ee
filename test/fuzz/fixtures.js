/** The blocks and transactions that sample messages refer to, and helpers that all fuzz targets share. */
import { sha256 } from '@chainmesh/core'
import { makeBranch, MemoryChain } from '@chainmesh/testkit'
import { mutateProtobuf } from './mutators.js'

export const createBytes = (length, fillByte = 7) => Buffer.alloc(length, fillByte)

export const txs = Array.from({ length: 12 }, (_, index) => Buffer.from(`transaction number ${index}`))
export const txIds = txs.map(sha256)
export const blocks = makeBranch(new MemoryChain().network, 8)

/** Creates a target that calls a wire decoder directly. The decoder may throw only `PROTOCOL_VIOLATION`. */
export const createDecoderTarget = (samples, runInput, mutateInput = mutateProtobuf) => ({
  samples,
  runInput,
  mutateInput,
  rejectionCodes: ['PROTOCOL_VIOLATION']
})
