/**
 * What differs between Node and a browser. `#platform` resolves to this file, or for a bundler's `browser` condition to
 * `browser.ts`, which has the same exports. Here all bytes are `Buffer`s, whose native methods are the fastest.
 */
import { Buffer } from 'node:buffer'
import { hash } from 'node:crypto'

export { EventEmitter } from 'node:events'

/** Not zeroed. A small result is a view of a shared slab, so do not retain it. */
export const allocatePooled: (byteLength: number) => Uint8Array = Buffer.allocUnsafe

/** Not zeroed. The result has a buffer of its own. */
export const allocateUnpooled: (byteLength: number) => Uint8Array = Buffer.allocUnsafeSlow

/** The result has a buffer of its own. */
export const allocateZeroed: (byteLength: number) => Uint8Array = Buffer.alloc

/** Concatenates `parts` into memory from `allocatePooled`. */
export function concatPooled(parts: readonly Uint8Array[]): Uint8Array {
  return Buffer.concat(parts)
}

export function createView(buffer: ArrayBufferLike, byteOffset: number, byteLength: number): Uint8Array {
  return Buffer.from(buffer, byteOffset, byteLength)
}

/** A `Buffer` view of the same memory, without a copy. In a browser it returns `bytes`. */
export function asBuffer(bytes: Uint8Array): Buffer {
  return Buffer.isBuffer(bytes) ? bytes : Buffer.from(bytes.buffer, bytes.byteOffset, bytes.byteLength)
}

export function equalBytes(a: Uint8Array, b: Uint8Array): boolean {
  return Buffer.compare(a, b) === 0
}

export function toHex(bytes: Uint8Array): string {
  return asBuffer(bytes).toString('hex')
}

/** Fills `target`, which has half the length of `text`. Returns false unless `text` is only pairs of hex digits. */
export function writeHex(text: string, target: Uint8Array): boolean {
  // Decoding stops at an invalid ASCII character, and any other invalid character takes more than one byte in UTF-8.
  return Buffer.byteLength(text) === 2 * asBuffer(target).write(text, 'hex')
}

export function readLatin1(bytes: Uint8Array, start?: number, end?: number): string {
  return asBuffer(bytes).toString('latin1', start, end)
}

export function writeLatin1(text: string, target: Uint8Array): void {
  asBuffer(target).write(text, 'latin1')
}

export function getUtf8Length(text: string): number {
  return Buffer.byteLength(text)
}

/** Returns latin1. A digest in a `Buffer` gets a native allocation, which costs more than hashing a transaction. */
export function digestSha256(bytes: Uint8Array): string {
  return hash('sha256', bytes, 'binary')
}

/** Runs `task` after the I/O events that are already pending. Returns a function that cancels it. */
export function scheduleImmediate(task: () => void): () => void {
  const immediate = setImmediate(task)
  return () => clearImmediate(immediate)
}

/** The timer does not keep the process alive. */
export function setUnreferencedTimeout(task: () => void, delayMs: number): ReturnType<typeof setTimeout> {
  return setTimeout(task, delayMs).unref()
}

export function emitWarning(error: Error): void {
  process.emitWarning(error)
}
