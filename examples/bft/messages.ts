/** The signed messages of consensus: type (1 byte), validator (1), height (4), round (4), hash (32), extra, signature. */
import { sign, verify } from 'node:crypto'
import { asBuffer, sha256, toHex } from 'chainmesh'
import type { KeyObject } from 'node:crypto'

export const PROPOSAL = 0
export const PREVOTE = 1
export const PRECOMMIT = 2

/** The hash in a vote for no block. */
export const NIL: string = '00'.repeat(32)

const HEADER_BYTES = 42
const SIGNATURE_BYTES = 64
export const VOTE_BYTES: number = HEADER_BYTES + SIGNATURE_BYTES

export interface Message {
  type: number
  validator: number
  height: number
  round: number
  /** In hex. */
  hash: string
  /** Only in a proposal: the block's body, and the last round in which a quorum prevoted it, or -1. */
  proposal?: { body: Uint8Array; validRound: number } | undefined
}

export interface SignedMessage extends Message {
  bytes: Uint8Array
}

/** The constants of one network. */
export interface Committee {
  /** The genesis hash. Signatures cover it, so that they are not valid on another network. */
  network: Uint8Array
  publicKeys: KeyObject[]
}

/** More than two thirds. */
export const getQuorum = (validatorCount: number): number => Math.floor((2 * validatorCount) / 3) + 1

export function signMessage(message: Message, network: Uint8Array, privateKey: KeyObject): Uint8Array {
  const { proposal } = message
  const header = Buffer.alloc(HEADER_BYTES + (proposal ? 4 : 0))
  header.set([message.type, message.validator])
  header.writeUInt32BE(message.height, 2)
  header.writeUInt32BE(message.round, 6)
  header.write(message.hash, 10, 'hex')
  if (proposal) header.writeInt32BE(proposal.validRound, HEADER_BYTES)
  const content = Buffer.concat(proposal ? [header, proposal.body] : [header])
  return Buffer.concat([content, sign(null, Buffer.concat([network, content]), privateKey)])
}

/** Copies `input`, and returns `undefined` if it is malformed. It does not verify the signature. */
export function decodeMessage(input: Uint8Array): SignedMessage | undefined {
  const bytes = asBuffer(new Uint8Array(input))
  if (bytes.length < VOTE_BYTES) return undefined
  const message = {
    bytes,
    type: bytes[0]!,
    validator: bytes[1]!,
    height: bytes.readUInt32BE(2),
    round: bytes.readUInt32BE(6),
    hash: bytes.toString('hex', 10, HEADER_BYTES)
  }
  if (message.type !== PROPOSAL) return message.type <= PRECOMMIT && bytes.length === VOTE_BYTES ? message : undefined
  const body = bytes.subarray(HEADER_BYTES + 4, -SIGNATURE_BYTES)
  const validRound = bytes.readInt32BE(HEADER_BYTES)
  const isWellFormed =
    body.length > 0 && validRound >= -1 && validRound < message.round && toHex(sha256(body)) === message.hash
  return isWellFormed ? { ...message, proposal: { body, validRound } } : undefined
}

export function hasValidSignature({ bytes, validator }: SignedMessage, { network, publicKeys }: Committee): boolean {
  const publicKey = publicKeys[validator]
  const content = Buffer.concat([network, bytes.subarray(0, -SIGNATURE_BYTES)])
  return publicKey !== undefined && verify(null, content, publicKey, bytes.subarray(-SIGNATURE_BYTES))
}
