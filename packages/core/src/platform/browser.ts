/** The exports of `node.ts`, which documents them, on the APIs of a page or a worker. */
import { sha256 } from '@noble/hashes/sha2.js'
import { EventEmitter as BaseEmitter } from 'eventemitter3'
import { concat } from 'uint8arrays/concat'

// Well below the engines' limits on the number of arguments.
const MAX_CHAR_CODES = 8192

/** Adds the two methods of Node's emitter that the services need. */
export class EventEmitter extends BaseEmitter {
  /** As in Node, calling a listener from `once` removes it. */
  rawListeners(name: string): Array<(...args: unknown[]) => unknown> {
    return this.listeners(name).map(listener => (...args) => {
      this.off(name, listener, undefined, true)
      return listener.apply(this, args)
    })
  }

  /** It never warns, so it has no limit to read or set. */
  getMaxListeners(): number {
    return 0
  }

  setMaxListeners(): this {
    return this
  }
}

export function allocatePooled(byteLength: number): Uint8Array {
  return new Uint8Array(byteLength)
}

export { allocatePooled as allocateUnpooled, allocatePooled as allocateZeroed }

export function concatPooled(parts: readonly Uint8Array[]): Uint8Array {
  return concat(parts as Uint8Array[])
}

export function createView(buffer: ArrayBufferLike, byteOffset: number, byteLength: number): Uint8Array {
  return new Uint8Array(buffer, byteOffset, byteLength)
}

export function asBuffer(bytes: Uint8Array): Uint8Array {
  return bytes
}

export function equalBytes(a: Uint8Array, b: Uint8Array): boolean {
  return a.length === b.length && a.every((byte, index) => byte === b[index])
}

export function toHex(bytes: Uint8Array): string {
  return bytes.toHex()
}

export function writeHex(text: string, target: Uint8Array): boolean {
  try {
    target.setFromHex(text)
    return true
  } catch {
    return false
  }
}

export function readLatin1(bytes: Uint8Array, start: number = 0, end: number = bytes.length): string {
  // `TextDecoder`'s latin1 is windows-1252, which changes 27 of the byte values.
  let text = ''
  for (let offset = start; offset < end; offset += MAX_CHAR_CODES)
    text += Reflect.apply(
      String.fromCharCode,
      undefined,
      bytes.subarray(offset, Math.min(end, offset + MAX_CHAR_CODES))
    )
  return text
}

export function writeLatin1(text: string, target: Uint8Array): void {
  for (let index = 0; index < text.length; index++) target[index] = text.charCodeAt(index)
}

export function getUtf8Length(text: string): number {
  return new TextEncoder().encode(text).byteLength
}

export function digestSha256(bytes: Uint8Array): string {
  return readLatin1(sha256(bytes))
}

const immediateTasks = new Set<() => void>()
let immediatePort: MessagePort | undefined

/** A message, because a timer is delayed by 4 ms when nested, and by up to a minute in a hidden tab. */
export function scheduleImmediate(task: () => void): () => void {
  const uniqueTask = (): void => task()
  immediateTasks.add(uniqueTask)
  ;(immediatePort ??= openImmediatePort()).postMessage(undefined)
  return () => void immediateTasks.delete(uniqueTask)
}

function openImmediatePort(): MessagePort {
  const { port1, port2 } = new MessageChannel()
  port1.onmessage = () => {
    const [oldestTask] = immediateTasks
    if (immediateTasks.delete(oldestTask!)) oldestTask!()
  }
  return port2
}

export function setUnreferencedTimeout(task: () => void, delayMs: number): ReturnType<typeof setTimeout> {
  return setTimeout(task, delayMs)
}

export function emitWarning(error: Error): void {
  console.error(error)
}
