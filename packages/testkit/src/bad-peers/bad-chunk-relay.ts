import { keyOf, PeerChannels } from '@chainmesh/core'
import { DEFAULT_MAX_BLOCK_BYTES } from '@chainmesh/core/internal'
import {
  BlockManifest,
  CHUNKS_CAPABILITY,
  CHUNKS_PROTOCOL,
  decodeChunkQuery,
  decodeUpload,
  encodeChunkUpload,
  getMaxUploadBytes,
  MANIFESTS_CAPABILITY,
  MAX_QUERY_BYTES,
  PRECHECK_CAPABILITY,
  toBitmap,
  Upload
} from '@chainmesh/relay/internal'
import type { Channel, Peer, ProtocolComponents } from '@chainmesh/core'

/** The response to each requested chunk: none, wrong bytes, or that it is not available. */
export type ChunkScript = 'withhold' | 'corrupt' | 'deny'

/** Claims every chunk of each manifest as soon as it learns of it, and supplies none. */
export class BadChunkRelay {
  readonly #components: ProtocolComponents
  readonly #script: ChunkScript
  readonly #channels: PeerChannels
  readonly #victims = new Map<Channel, string>()
  readonly #manifests = new Map<string, BlockManifest>()

  constructor(components: ProtocolComponents, script: ChunkScript) {
    this.#components = components
    this.#script = script
    this.#channels = new PeerChannels(components, {
      name: CHUNKS_PROTOCOL,
      inbound: { maxMessageBytes: getMaxUploadBytes(DEFAULT_MAX_BLOCK_BYTES) },
      serve: async channel => this.#repeatManifests(channel)
    })
    for (const capability of [CHUNKS_CAPABILITY, PRECHECK_CAPABILITY, MANIFESTS_CAPABILITY])
      components.nodeManager.addCapability(capability)
  }

  async start(): Promise<void> {
    this.#components.nodeManager.on('join', this.#onJoin)
    await this.#channels.start()
  }

  async stop(): Promise<void> {
    this.#components.nodeManager.off('join', this.#onJoin)
    await this.#channels.stop()
  }

  // A channel fails whenever its peer disconnects.
  readonly #onJoin = ({ id }: Peer): void => {
    this.#servePeer(id).catch(() => {})
  }

  async #servePeer(peer: string): Promise<void> {
    const channel = await this.#channels.open(peer, { maxMessageBytes: MAX_QUERY_BYTES })
    this.#victims.set(channel, peer)
    try {
      for await (const frame of channel) {
        const { manifestId, indexes } = decodeChunkQuery(frame)
        if (this.#script === 'withhold' || indexes.length === 0) continue
        const chunkBytes = this.#script === 'deny' ? 0 : this.#manifests.get(keyOf(manifestId))!.chunkBytes
        for (const index of indexes)
          await channel.write(...encodeChunkUpload(new Uint8Array(chunkBytes).fill(index + 1)))
      }
    } finally {
      this.#victims.delete(channel)
    }
  }

  async #repeatManifests(inboundChannel: Channel): Promise<void> {
    for await (const frame of inboundChannel) {
      const upload = decodeUpload(frame)
      if (upload === undefined || upload instanceof Uint8Array || upload.manifest.length === 0) continue
      const manifest = new BlockManifest(upload.manifest)
      if (this.#manifests.getOrInsert(manifest.key, manifest) !== manifest) continue
      const chunks = toBitmap(Array.from({ length: manifest.chunkCount }, () => true))
      for (const [channel, peer] of this.#victims) {
        const signature = this.#components.nodeManager.supports(peer, MANIFESTS_CAPABILITY)
          ? upload.signature
          : undefined
        channel
          .write(Upload.encode({ announcement: { ...upload, signature, chunks, isValidated: true } }))
          .catch(() => {})
      }
    }
  }
}
