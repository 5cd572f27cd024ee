import { asBuffer, ChainmeshError, equalBytes, invalid, sha256 } from '@chainmesh/core'
import { allocateZeroed, concatPooled, toDataView } from '@chainmesh/core/internal'
import { SIGNATURE_BYTES } from './keys/key-pair.js'
import { SignedRecord } from './signature.js'
import { TRANSFER_BYTES } from './transfer.js'
import type { KeyPair } from './keys/key-pair.js'
import type { Schedule } from './schedule.js'
import type { BlockLink, Invalid } from '@chainmesh/core'

export interface BlockHeader {
  parent: Uint8Array
  height: number
  slot: number
  /** Included so that a block's weight can be computed without its parent. The genesis counts as slot 0. */
  parentSlot: number
}

export interface BlockInit {
  network: Uint8Array
  /** The parent's bytes. */
  parent: Uint8Array
  slot: number
  txs: readonly Uint8Array[]
}

/** Just under 4 MB. At two blocks a second, that is more signatures than two cores can verify. */
export const MAX_BLOCK_TRANSFERS = 25_000

const VERSION = 1
const GENESIS_FIRST_BYTE = '{'.charCodeAt(0)

const HASH_BYTES = 32
/** Heights and slots: 48 bits fit a JavaScript number. */
export const COUNTER_BYTES = 6

const PARENT_OFFSET = 1
const HEIGHT_OFFSET = PARENT_OFFSET + HASH_BYTES
const SLOT_OFFSET = HEIGHT_OFFSET + COUNTER_BYTES
const PARENT_SLOT_OFFSET = SLOT_OFFSET + COUNTER_BYTES
const BODY_HASH_OFFSET = PARENT_SLOT_OFFSET + COUNTER_BYTES
const SIGNATURE_OFFSET = BODY_HASH_OFFSET + HASH_BYTES
const BODY_OFFSET = SIGNATURE_OFFSET + SIGNATURE_BYTES

export const HEADER_BYTES: number = BODY_OFFSET

const signedHeader = new SignedRecord('chainmesh block', BODY_OFFSET)

/** Creates a signed block. It checks no rule, as a node validates its own blocks like any other. */
export function signBlock(key: KeyPair, { network, parent, slot, txs }: BlockInit): Uint8Array {
  const parentLink = getBlockLink(parent)
  if (parentLink === undefined)
    throw new ChainmeshError('BAD_BLOCK', `parent (${parent.byteLength} bytes) is neither a block nor a genesis`)
  const parentHeader = decodeHeader(parent) ?? { height: 0, slot: 0 }
  const block = asBuffer(concatPooled([allocateZeroed(BODY_OFFSET), ...txs]))
  block[0] = VERSION
  block.set(parentLink.hash, PARENT_OFFSET)
  block.writeUIntBE(parentHeader.height + 1, HEIGHT_OFFSET, COUNTER_BYTES)
  block.writeUIntBE(slot, SLOT_OFFSET, COUNTER_BYTES)
  block.writeUIntBE(parentHeader.slot, PARENT_SLOT_OFFSET, COUNTER_BYTES)
  block.set(sha256(block.subarray(BODY_OFFSET)), BODY_HASH_OFFSET)
  signedHeader.sign(block, network, key)
  return block
}

/** Returns `undefined` for the genesis, or for bytes that are not a block. */
export function decodeHeader(block: Uint8Array): BlockHeader | undefined {
  const transferCount = (block.byteLength - BODY_OFFSET) / TRANSFER_BYTES
  if (
    block[0] !== VERSION ||
    !Number.isInteger(transferCount) ||
    transferCount < 0 ||
    transferCount > MAX_BLOCK_TRANSFERS
  )
    return undefined
  const bytes = asBuffer(block)
  const view = toDataView(block)
  return {
    parent: bytes.subarray(PARENT_OFFSET, HEIGHT_OFFSET),
    height: readCounter(view, HEIGHT_OFFSET),
    slot: readCounter(view, SLOT_OFFSET),
    parentSlot: readCounter(view, PARENT_SLOT_OFFSET)
  }
}

function readCounter(view: DataView, offset: number): number {
  return view.getUint16(offset) * 2 ** 32 + view.getUint32(offset + 2)
}

export function getBlockLink(block: Uint8Array): BlockLink | undefined {
  if (block[0] === GENESIS_FIRST_BYTE) return { hash: sha256(block), parent: allocateZeroed(HASH_BYTES) }
  const header = decodeHeader(block)
  // The parent hash is copied, as a link may outlive its block.
  return header && { hash: sha256(block.subarray(0, BODY_OFFSET)), parent: concatPooled([header.parent]) }
}

/** Views of a block's transfers. The genesis has none. */
export function splitTransfers(block: Uint8Array): Uint8Array[] {
  const txs: Uint8Array[] = []
  if (decodeHeader(block) === undefined) return txs
  for (let offset = BODY_OFFSET; offset < block.byteLength; offset += TRANSFER_BYTES)
    txs.push(block.subarray(offset, offset + TRANSFER_BYTES))
  return txs
}

/** The stateless checks of a block, except for the transfers' own signatures. */
export function verifyBlock(block: Uint8Array, network: Uint8Array, schedule: Schedule): Invalid | undefined {
  // The signature is checked first, so that only an authority can cause a body to be hashed.
  const rejection = verifyHeader(block, network, schedule)
  if (
    rejection !== undefined ||
    equalBytes(sha256(block.subarray(BODY_OFFSET)), block.subarray(BODY_HASH_OFFSET, SIGNATURE_OFFSET))
  )
    return rejection
  return invalid('BAD_BODY', "the transfers do not match the header's body hash")
}

/** Takes a block, or its first `HEADER_BYTES`. */
export function verifyHeader(block: Uint8Array, network: Uint8Array, schedule: Schedule): Invalid | undefined {
  const header = decodeHeader(block)
  if (header === undefined) return invalid('BAD_ENCODING', `not a block of version ${VERSION}`)
  if (header.slot <= header.parentSlot)
    return invalid('BAD_SLOT', `slot ${header.slot} is not after its parent's, ${header.parentSlot}`)
  if (!signedHeader.verify(block, network, schedule.getAuthority(header.slot))) {
    return invalid('WRONG_AUTHORITY', `the block is not signed by the authority of slot ${header.slot} on this network`)
  }
  return undefined
}
