import { Buffer } from 'node:buffer'

/**
 * Copies `bytes` to an unpooled buffer. A small `Buffer.from` would retain, and be cloned with, a whole slab of Node's
 * buffer pool.
 */
export function copyBytes(bytes: Uint8Array): Buffer<ArrayBuffer> {
  const outputBuffer = Buffer.allocUnsafeSlow(bytes.byteLength)
  outputBuffer.set(bytes)
  return outputBuffer
}
