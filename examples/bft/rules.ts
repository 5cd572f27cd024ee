/**
 * A block is a count of precommits (1 byte), those precommits, and a body: the parent's hash (32), the height (4) and
 * the packed transactions. Its hash covers only the body, as nodes may collect different precommits for one block.
 */
import { createPublicKey } from 'node:crypto'
import { asBuffer, invalid, packItems, sha256, toHex, unpackItems } from 'chainmesh'
import { decodeMessage, getQuorum, hasValidSignature, PRECOMMIT, VOTE_BYTES } from './messages.js'
import type { Committee } from './messages.js'
import type { ChainRules, Invalid } from 'chainmesh'
import type { KeyObject } from 'node:crypto'

export const MAX_TXS = 1000
const BODY_HEADER_BYTES = 36

export function encodeBody(parent: Uint8Array, height: number, txs: readonly Uint8Array[]): Uint8Array {
  const body = Buffer.concat([parent, Buffer.alloc(4), packItems(txs)])
  body.writeUInt32BE(height, 32)
  return body
}

export function decodeBody(body: Uint8Array): { parent: Uint8Array; height: number; txs: Uint8Array[] } | undefined {
  try {
    const txs = unpackItems(body.subarray(BODY_HEADER_BYTES), MAX_TXS)
    return { parent: body.subarray(0, 32), height: asBuffer(body).readUInt32BE(32), txs }
  } catch {
    return undefined
  }
}

export const encodeBlock = (body: Uint8Array, precommits: Uint8Array[]): Uint8Array =>
  Buffer.concat([Uint8Array.of(precommits.length), ...precommits, body])

const getBody = (block: Uint8Array): Uint8Array => block.subarray(1 + (block[0] ?? 0) * VOTE_BYTES)

/** Its transactions are the validators' public keys. */
export function createGenesis(publicKeys: KeyObject[]): Uint8Array {
  const encodedKeys = publicKeys.map(key => key.export({ type: 'spki', format: 'der' }))
  return encodeBlock(encodeBody(new Uint8Array(32), 0, encodedKeys), [])
}

export function readCommittee(genesis: Uint8Array): Committee {
  const body = getBody(genesis)
  const publicKeys = decodeBody(body)!.txs.map(key =>
    createPublicKey({ key: asBuffer(key), type: 'spki', format: 'der' })
  )
  return { network: sha256(body), publicKeys }
}

/** A certificate is a quorum's precommits for the block in one round, and nothing else. */
function verifyCertificate(block: Uint8Array, committee: Committee): Invalid | undefined {
  const body = getBody(block)
  const [hash, height] = [toHex(sha256(body)), decodeBody(body)?.height]
  const votes = Array.from({ length: block[0]! }, (_, index) =>
    decodeMessage(block.subarray(1 + index * VOTE_BYTES, 1 + (index + 1) * VOTE_BYTES))
  )
  const isValid =
    votes.length >= getQuorum(committee.publicKeys.length) &&
    new Set(votes.map(vote => vote?.validator)).size === votes.length &&
    votes.every(
      vote =>
        vote?.type === PRECOMMIT &&
        vote.hash === hash &&
        vote.height === height &&
        vote.round === votes[0]?.round &&
        hasValidSignature(vote, committee)
    )
  return isValid ? undefined : invalid('BAD_CERTIFICATE', 'the block lacks a quorum of valid precommits of one round')
}

export function createRules(genesis: Uint8Array): ChainRules {
  const committee = readCommittee(genesis)
  return {
    link(block) {
      const body = getBody(block)
      return body.length < BODY_HEADER_BYTES ? undefined : { hash: sha256(body), parent: body.subarray(0, 32) }
    },
    txs: block => decodeBody(getBody(block))?.txs,
    verify: { verifyBlock: block => verifyCertificate(block, committee) }
  }
}
