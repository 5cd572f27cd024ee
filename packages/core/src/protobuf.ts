import { create, fromBinary, toBinary } from '@bufbuild/protobuf'
import * as varint from 'uint8-varint'
import { sumByteLengths } from './bytes.js'
import type { DescMessage, MessageInitShape, MessageShape } from '@bufbuild/protobuf'

const LENGTH_DELIMITED = 2

const READ_OPTIONS = { readUnknownFields: false }

/** A generated message type without the library's own properties. */
export type MessageFields<Message> = Omit<Message, '$typeName' | '$unknown'>

export interface Codec<Schema extends DescMessage> {
  encode(fields: MessageInitShape<Schema>): Uint8Array
  /** Skips unknown fields, and keeps an unknown enum value as its number. `bytes` fields are views of the input. */
  decode(bytes: Uint8Array): MessageShape<Schema>
}

export function createCodec<Schema extends DescMessage>(schema: Schema): Codec<Schema> {
  return {
    encode: fields => toBinary(schema, create(schema, fields)),
    decode: bytes => fromBinary(schema, bytes, READ_OPTIONS)
  }
}

/**
 * Encodes a protobuf `bytes` field as parts to write after a message's other fields, which avoids the encoder's copy of
 * a large body.
 */
export function encodeBytesField(fieldNumber: number, parts: readonly Uint8Array[]): Uint8Array[] {
  return [varint.encode(fieldNumber * 8 + LENGTH_DELIMITED), varint.encode(sumByteLengths(parts)), ...parts]
}
