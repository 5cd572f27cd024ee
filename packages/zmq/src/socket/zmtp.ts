/** ZMTP 3.1 (ZeroMQ RFC 37) with the NULL mechanism: encodes a PUB socket's frames, and decodes a subscriber's. */
import { Buffer } from 'node:buffer'
import { protocolViolation } from '@chainmesh/core/internal/errors'

// A subscriber sends only its greeting and its prefixes. One that sends a longer frame is disconnected.
const MAX_INBOUND_BYTES = 1024

const GREETING_BYTES = 64
const MAJOR_VERSION_OFFSET = 10
const MECHANISM_OFFSET = 12
const MECHANISM = 'NULL'.padEnd(20, '\0')

const [LONG_FLAG, COMMAND_FLAG] = [0x02, 0x04]
const [SHORT_HEADER_BYTES, LONG_HEADER_BYTES] = [2, 9]

/** `command` is the command's name, or `undefined` for a message. `data` is a view of the input. */
export interface ZmtpFrame {
  command?: string
  data: Buffer
}

/** Sent as soon as a subscriber connects: the greeting, and the READY command. */
export const HANDSHAKE: Buffer = Buffer.concat([
  Buffer.from(`\xff\0\0\0\0\0\0\0\x01\x7f\x03\x01${MECHANISM}`.padEnd(GREETING_BYTES, '\0'), 'latin1'),
  encodeCommand('READY', Buffer.from('\x0bSocket-Type\0\0\0\x03PUB'))
])

export function encodeCommand(name: string, data: Buffer): Buffer {
  return Buffer.of(COMMAND_FLAG, 1 + name.length + data.length, name.length, ...Buffer.from(name), ...data)
}

/** The result is not pooled: queued for a stalled subscriber, it would retain a whole slab of 64 KiB. */
export function encodeMessage(text: string): Buffer {
  const bodyBytes = Buffer.byteLength(text)
  const headerBytes = bodyBytes > 0xff ? LONG_HEADER_BYTES : SHORT_HEADER_BYTES
  const frame = Buffer.allocUnsafeSlow(headerBytes + bodyBytes)
  if (headerBytes === SHORT_HEADER_BYTES) frame.writeUInt16BE(bodyBytes)
  else frame.writeBigUInt64BE(BigInt(bodyBytes), frame.writeUInt8(LONG_FLAG))
  frame.write(text, headerBytes)
  return frame
}

/** Splits one connection's input into frames. */
export class ZmtpFrameDecoder {
  #input: Buffer = Buffer.alloc(0)
  #hasGreeting = false

  /** Throws `PROTOCOL_VIOLATION`. */
  decode(chunk: Buffer): ZmtpFrame[] {
    this.#input = Buffer.concat([this.#input, chunk])
    this.#hasGreeting ||= this.#readGreeting()
    if (!this.#hasGreeting) return []
    const frames: ZmtpFrame[] = []
    for (let frame = this.#readFrame(); frame !== undefined; frame = this.#readFrame()) frames.push(frame)
    return frames
  }

  #readGreeting(): boolean {
    const input = this.#input
    // An older peer's greeting is shorter, and would never be complete.
    if ((input[0] ?? 0xff) !== 0xff || (input[MAJOR_VERSION_OFFSET] ?? 3) < 3)
      throw protocolViolation('invalid greeting: expected the ZMTP signature and major version 3 or later')
    if (input.length < GREETING_BYTES) return false
    const mechanism = input.toString('latin1', MECHANISM_OFFSET, MECHANISM_OFFSET + MECHANISM.length)
    if (mechanism !== MECHANISM)
      throw protocolViolation('the greeting has an unsupported security mechanism, expected NULL')
    this.#input = input.subarray(GREETING_BYTES)
    return true
  }

  #readFrame(): ZmtpFrame | undefined {
    const input = this.#input
    const flags = input[0] ?? 0
    const headerBytes = (flags & LONG_FLAG) === 0 ? SHORT_HEADER_BYTES : LONG_HEADER_BYTES
    if (input.length < headerBytes) return undefined
    const bodyBytes = headerBytes === SHORT_HEADER_BYTES ? input[1]! : Number(input.readBigUInt64BE(1))
    if (bodyBytes > MAX_INBOUND_BYTES)
      throw protocolViolation(`frame has ${bodyBytes} bytes, expected at most ${MAX_INBOUND_BYTES}`)
    if (input.length < headerBytes + bodyBytes) return undefined
    const body = input.subarray(headerBytes, headerBytes + bodyBytes)
    this.#input = input.subarray(headerBytes + bodyBytes)
    if ((flags & COMMAND_FLAG) === 0) return { data: body }
    const nameEnd = 1 + (body[0] ?? 0)
    return { command: body.toString('latin1', 1, nameEnd), data: body.subarray(nameEnd) }
  }
}
