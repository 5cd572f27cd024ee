/** Ethereum's block format: the RLP list `[header, transactions, uncles, withdrawals?]`, named by its header's hash. */
import { hash } from 'node:crypto'
import { MerklePatriciaTrie } from '@ethereumjs/mpt'
import { RLP } from '@ethereumjs/rlp'
import { equalBytes, invalid } from 'chainmesh'
import type { NestedUint8Array } from '@ethereumjs/rlp'
import type { BlockLink, ChainRules, Invalid } from 'chainmesh'

type RlpItem = Uint8Array | NestedUint8Array
type BlockFields = [header: Uint8Array[], txs: RlpItem[], uncles: RlpItem[], withdrawals?: RlpItem[]]

/** Indexes of header fields. */
const [PARENT_HASH, UNCLES_HASH, TXS_ROOT, WITHDRAWALS_ROOT] = [0, 1, 4, 16]
/** A typed transaction starts with its type, and a legacy one with the prefix of an RLP list (EIP-2718). */
const MAX_TX_TYPE = 0x7f

export const keccak256 = (bytes: Uint8Array): Uint8Array => new Uint8Array(hash('keccak-256', bytes, 'buffer'))

/** In `link`, `txs` and `verifyBlock`, an exception counts as `invalid`. */
function decodeFields(block: Uint8Array): BlockFields {
  const fields = RLP.decode(block)
  if (!Array.isArray(fields) || !fields.every(Array.isArray)) throw new Error("the block's fields must be lists")
  if (fields[0]?.some(Array.isArray) !== false) throw new Error("the header's fields must be byte strings")
  return fields as BlockFields
}

const encodeTx = (item: RlpItem): Uint8Array =>
  item instanceof Uint8Array && item[0]! <= MAX_TX_TYPE ? item : RLP.encode(item)

export function getLink(block: Uint8Array): BlockLink {
  const [header] = decodeFields(block)
  return { hash: keccak256(RLP.encode(header)), parent: header[PARENT_HASH]! }
}

export const getHeader = (block: Uint8Array): Uint8Array => RLP.encode(decodeFields(block)[0])
export const decodeTxs = (block: Uint8Array): Uint8Array[] => decodeFields(block)[1].map(encodeTx)

function replaceTxs(block: Uint8Array, txs: readonly Uint8Array[]): Uint8Array {
  const [header, , ...otherFields] = decodeFields(block)
  return RLP.encode([header, txs.map(tx => (tx[0]! <= MAX_TX_TYPE ? tx : RLP.decode(tx))), ...otherFields])
}

export const compact: NonNullable<ChainRules['compact']> = { shell: block => replaceTxs(block, []), join: replaceTxs }

/** The hash covers only the header, so this binds every other byte to it. */
export async function verifyBody(block: Uint8Array): Promise<Invalid | undefined> {
  const fields = decodeFields(block)
  const [header, txs, uncles, withdrawals] = fields
  const withdrawalsRoot = header[WITHDRAWALS_ROOT]
  if (fields.length !== (withdrawalsRoot === undefined ? 3 : 4) || !equalBytes(RLP.encode(fields), block))
    return invalid('BAD_ENCODING', 'the block has the wrong number of fields, or is not canonical RLP')
  if (!equalBytes(await getListRoot(txs.map(encodeTx)), header[TXS_ROOT]!))
    return invalid('BAD_BODY', "the transactions do not match the header's root")
  if (!equalBytes(keccak256(RLP.encode(uncles)), header[UNCLES_HASH]!))
    return invalid('BAD_BODY', "the uncles do not match the header's hash")
  if (withdrawalsRoot && !equalBytes(await getListRoot(withdrawals!.map(item => RLP.encode(item))), withdrawalsRoot))
    return invalid('BAD_BODY', "the withdrawals do not match the header's root")
  return undefined
}

/** The root of the trie that maps each index to its value. */
async function getListRoot(values: Uint8Array[]): Promise<Uint8Array> {
  const trie = new MerklePatriciaTrie({ useKeyHashingFunction: keccak256 })
  for (const [index, value] of values.entries()) await trie.put(RLP.encode(index), value)
  return trie.root()
}
