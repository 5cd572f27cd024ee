/** The first message of the status protocol, and the bounds on its fields. A maximal hello is under 5 kB. */
import { printable, protocolViolation } from '@chainmesh/core'
import { getUtf8Length } from '@chainmesh/core/internal'
import { EXCLUDABLE_TRANSPORTS } from '../discovery/transports.js'
import { checkByteLength, checkHash } from './field-checks.js'
import type { TransportName } from '../discovery/transports.js'
import type { WireHello } from '../pb/status.js'
import type { PeerLimits } from '@chainmesh/core'

export const MAX_CAPABILITIES = 64
export const MAX_CAPABILITY_BYTES = 64

/** The same as Bitcoin's limit on a user agent. */
export const MAX_AGENT_BYTES = 256

/** Large enough for a few hashes and heights. */
export const MAX_FORK_ID_BYTES = 256

// Indexed by the values of `Status.Intent`, which documents them.
const DIAL_INTENTS = ['join', 'probe', 'offer', 'need'] as const

export type DialIntent = (typeof DIAL_INTENTS)[number]

/** Release 0.1.0 sends only `network` and `run`. */
export interface Hello {
  /** Undefined for a bootstrap node. */
  network?: Uint8Array
  run: number
  capabilities?: string[]
  limits?: PeerLimits
  agent?: string
  forkId?: Uint8Array
  /** The default is `join`. */
  intent?: DialIntent
  /** The transports that the sender cannot dial. */
  excludedTransports?: TransportName[]
}

export function toWireHello({ limits, intent = 'join', ...fields }: Hello): Partial<WireHello> {
  return {
    ...fields,
    intent: DIAL_INTENTS.indexOf(intent),
    maxTxBytes: toWireLimit(limits?.maxTxBytes),
    maxBlockBytes: toWireLimit(limits?.maxBlockBytes)
  }
}

/** Throws `PROTOCOL_VIOLATION`. Returned text is safe to print, and bytes are copied out of the receive buffer. */
export function fromWireHello(hello: WireHello): Hello {
  const { network, run, capabilities, maxTxBytes, maxBlockBytes, agent, forkId, intent } = hello
  if (network !== undefined) checkHash('Hello.network', network)
  if (capabilities.length > MAX_CAPABILITIES)
    throw protocolViolation(
      `Hello.capabilities has ${capabilities.length} entries, above the limit of ${MAX_CAPABILITIES}`
    )
  if (forkId !== undefined) checkByteLength('Hello.fork_id', forkId.byteLength, MAX_FORK_ID_BYTES)
  const excludedTransports = EXCLUDABLE_TRANSPORTS.filter(name => hello.excludedTransports.includes(name))
  return {
    network: network && Uint8Array.from(network),
    run,
    capabilities: capabilities.map(name => sanitizeText('a Hello.capabilities entry', name, MAX_CAPABILITY_BYTES)),
    limits: {
      ...(maxTxBytes !== undefined && { maxTxBytes: fromWireLimit(maxTxBytes) }),
      ...(maxBlockBytes !== undefined && { maxBlockBytes: fromWireLimit(maxBlockBytes) })
    },
    agent: agent === '' ? undefined : sanitizeText('Hello.agent', agent, MAX_AGENT_BYTES),
    forkId: forkId && Uint8Array.from(forkId),
    ...(excludedTransports.length > 0 && { excludedTransports }),
    ...(intent !== 0 && { intent: DIAL_INTENTS[intent] })
  }
}

function sanitizeText(fieldName: string, text: string, maxBytes: number): string {
  checkByteLength(fieldName, getUtf8Length(text), maxBytes)
  return printable(text, maxBytes)
}

/** A configured limit may be fractional or `Infinity`. */
function toWireLimit(bytes: number | undefined): bigint | undefined {
  return bytes === undefined ? undefined : BigInt(Math.min(Math.floor(bytes), Number.MAX_SAFE_INTEGER))
}

function fromWireLimit(bytes: bigint): number {
  return Math.min(Number(bytes), Number.MAX_SAFE_INTEGER)
}
