import { asError, ChainmeshError, equalBytes, printable, systemClock, toHex } from '@chainmesh/core'
import { requirePositive, toPlainOptions } from '@chainmesh/core/internal'
import { peerIdFromString } from '@libp2p/peer-id'
import { multiaddr } from '@multiformats/multiaddr'
import { resolveWithSystemDns } from '#platform'
import { getPeerId } from './discovery/peer-records.js'
import { formatValue } from './format-value.js'
import { MAX_HASH_BYTES } from './status/field-checks.js'
import { resolveHelloSettings } from './status/local-hello.js'
import type { ConfiguredAddress } from './discovery/dial-planner.js'
import type { HelloSettings } from './status/local-hello.js'
import type { NodeManagerInit } from './types.js'
import type { PeerId } from '@libp2p/interface'

type DefaultedOption = 'prefix' | 'minPeers' | 'maxPeers' | 'outboundPeers' | 'banMs' | 'clock' | 'random'

/** The validated options, with defaults applied. */
export interface NodeManagerSettings
  extends Required<Pick<NodeManagerInit, DefaultedOption>>, Pick<NodeManagerInit, 'chain' | 'storage' | 'lookup'> {
  network: Uint8Array | undefined
  hello: HelloSettings
  bootstrap: ConfiguredAddress[]
  trusted: ConfiguredAddress[]
  privatePeers: ReadonlySet<string>
  allowedPeers: ReadonlySet<string> | undefined
}

export function resolveSettings(options: NodeManagerInit): NodeManagerSettings {
  const init = toPlainOptions(options)
  const {
    chain,
    storage,
    prefix = 'chainmesh',
    banMs = 60 * 60 * 1000,
    clock = systemClock,
    random = getSecureRandom,
    lookup = resolveWithSystemDns
  } = init
  const network = resolveNetwork(init)
  const maxPeers = init.maxPeers ?? Math.max(network === undefined ? 128 : 50, init.minPeers ?? 0)
  const minPeers = init.minPeers ?? (network === undefined ? 0 : Math.min(8, maxPeers))
  if (!Number.isInteger(minPeers) || minPeers < 0)
    throw createOptionError(`minPeers must be a non-negative integer, not ${minPeers}`)
  requirePositive({ maxPeers, banMs })
  if (minPeers > maxPeers) throw createOptionError(`minPeers (${minPeers}) is above maxPeers (${maxPeers})`)
  const outboundPeers = init.outboundPeers ?? Math.min(minPeers, Math.floor(maxPeers / 2))
  if (!Number.isInteger(outboundPeers) || outboundPeers < 0 || outboundPeers > maxPeers) {
    throw createOptionError(`outboundPeers must be an integer from 0 to maxPeers (${maxPeers}), not ${outboundPeers}`)
  }
  if (storage !== undefined && (typeof storage?.load !== 'function' || typeof storage.save !== 'function')) {
    throw createOptionError(
      `storage must be an object with load and save methods, such as fileStorage(path), not ${formatValue(storage)}`
    )
  }
  if (!/^[\w.-]+(\/[\w.-]+)*$/.test(prefix)) {
    throw createOptionError(
      `prefix must be letters, digits, ".", "_" and "-", with "/" only between them, not "${printable(prefix)}"`
    )
  }
  return {
    chain,
    storage,
    network,
    prefix,
    minPeers,
    maxPeers,
    outboundPeers,
    banMs,
    clock,
    random,
    lookup,
    hello: resolveHelloSettings(init),
    ...parsePeerLists(init)
  }
}

function parsePeerLists(
  init: NodeManagerInit
): Pick<NodeManagerSettings, 'bootstrap' | 'trusted' | 'privatePeers' | 'allowedPeers'> {
  type ListOption = 'bootstrap' | 'trustedPeers' | 'privatePeers' | 'allowedPeers'
  const getEntries = (optionName: ListOption): string[] => {
    const entries = init[optionName] ?? []
    if (!Array.isArray(entries)) throw createOptionError(`${optionName} must be an array, not ${formatValue(entries)}`)
    return entries.map(entry => String(entry).trim())
  }
  const parsePeerIds = (optionName: ListOption): Set<string> =>
    new Set(getEntries(optionName).map(text => parsePeer(optionName, text).peer))
  return {
    bootstrap: getEntries('bootstrap').map(text => parseAddress('bootstrap entry', text)),
    trusted: getEntries('trustedPeers').map(text => parsePeer('trustedPeers', text)),
    privatePeers: parsePeerIds('privatePeers'),
    allowedPeers: init.allowedPeers === undefined ? undefined : parsePeerIds('allowedPeers')
  }
}

// One call of `getRandomValues` costs as much as a hundred numbers from this buffer.
const randomWords = new Uint32Array(1024)
let unusedWordCount = 0

/** Services derive salts and keys from this. `Math.random` is predictable from a few of its outputs. */
function getSecureRandom(): number {
  if (unusedWordCount === 0) unusedWordCount = crypto.getRandomValues(randomWords).length
  return (randomWords[--unusedWordCount]! * 2 ** 16 + (randomWords[--unusedWordCount]! >>> 16)) / 2 ** 48
}

function resolveNetwork({ chain, network = chain?.network }: NodeManagerInit): Uint8Array | undefined {
  if (network === undefined) return undefined
  if (!(network instanceof Uint8Array) || network.byteLength === 0 || network.byteLength > MAX_HASH_BYTES) {
    throw createOptionError(`network must be a Uint8Array of 1 to ${MAX_HASH_BYTES} bytes, not ${formatValue(network)}`)
  }
  if (chain !== undefined && !equalBytes(network, chain.network)) {
    throw createOptionError(`network is ${toHex(network)}, but chain.network is ${toHex(chain.network)}`)
  }
  return network
}

/** Returns the canonical text of a peer id. Other text is only trimmed, and matches no peer. */
export function normalizePeerId(peer: string | PeerId): string {
  const text = peer.toString().trim()
  // Base58 is the canonical form, so the usual input needs no decoding.
  if (/^(1|Qm)/.test(text)) return text
  try {
    return peerIdFromString(text).toString()
  } catch {
    return text
  }
}

/** Parses a peer id, or a multiaddr that ends in one. */
function parsePeer(optionName: string, text: string): ConfiguredAddress & { peer: string } {
  const message = `${optionName} entry "${printable(text)}" is neither a peer id nor a multiaddr that ends in /p2p/<id>`
  const id = text.replace(/^\/p2p\/(?=\w+$)/, '')
  if (id.startsWith('/')) {
    const { peer, addresses } = parseAddress(`${optionName} entry`, text)
    if (peer === undefined) throw createOptionError(message)
    return { peer, addresses }
  }
  try {
    return { peer: peerIdFromString(id).toString(), addresses: [] }
  } catch {
    throw createOptionError(message)
  }
}

/** Throws `BAD_MULTIADDR`. */
export function parseAddress(inputName: string, text: string): ConfiguredAddress {
  try {
    const address = multiaddr(text)
    const peer = getPeerId(address)
    if (address.getComponents().length === 0) throw new Error('the address is empty')
    return { peer: peer && peerIdFromString(peer).toString(), addresses: [address.toString()] }
  } catch (cause) {
    const reason = printable(asError(cause).message)
    throw new ChainmeshError('BAD_MULTIADDR', `${inputName} "${printable(text)}" is not a multiaddr: ${reason}`, {
      cause
    })
  }
}

function createOptionError(message: string): ChainmeshError {
  return new ChainmeshError('BAD_OPTION', message)
}
