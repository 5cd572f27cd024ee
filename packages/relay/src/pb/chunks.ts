import { createCodec, type MessageFields } from '@chainmesh/core/internal'
import * as generated from './chunks_pb.js'

export const Manifest = createCodec(generated.ManifestSchema)

export const Upload = createCodec(generated.UploadSchema)

export type ChunkAnnouncement = MessageFields<generated.ChunkAnnouncement>

export type ChunkQuery = MessageFields<generated.ChunkQuery>
export const ChunkQuery = createCodec(generated.ChunkQuerySchema)
