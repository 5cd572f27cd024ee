import { Buffer } from 'node:buffer'
import { Readable } from 'node:stream'

// A response up to this length is sent in one write. A longer one is encoded as the client reads it, to avoid a second
// copy.
const CHUNK_BYTES = 256 * 1024

/** Consumes `responses`. Calls `onProgress` each time the socket accepts a chunk. */
export function toResponseBody(responses: string | string[], onProgress: () => void): string | Readable {
  const isBatch = Array.isArray(responses)
  const texts = isBatch ? responses : [responses]
  if (texts.reduce((length, text) => length + text.length, 0) <= CHUNK_BYTES) {
    return isBatch ? `[${texts.join(',')}]` : responses
  }
  return Readable.from(encodeChunks(texts.reverse(), isBatch, onProgress), { highWaterMark: 1 })
}

function* encodeChunks(reversedTexts: string[], isBatch: boolean, onProgress: () => void): Generator<Buffer> {
  let pendingText = isBatch ? '[' : ''
  while (reversedTexts.length > 0) {
    pendingText += reversedTexts.pop()
    if (isBatch) pendingText += reversedTexts.length > 0 ? ',' : ']'
    if (pendingText.length < CHUNK_BYTES && reversedTexts.length > 0) continue
    const bytes = Buffer.from(pendingText)
    pendingText = ''
    for (let offset = 0; offset < bytes.length; offset += CHUNK_BYTES) {
      yield bytes.subarray(offset, offset + CHUNK_BYTES)
      onProgress()
    }
  }
}
