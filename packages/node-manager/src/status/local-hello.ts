/** Validates the options that go into the local node's hello, and builds it. */
import { ChainmeshError, printable } from '@chainmesh/core'
import { getUtf8Length } from '@chainmesh/core/internal'
import packageJson from '../../package.json' with { type: 'json' }
import { formatValue } from '../format-value.js'
import { createForkIdFailure, getLocalForkId, resolveForkIdSettings } from './fork-id.js'
import { MAX_AGENT_BYTES, MAX_CAPABILITIES, MAX_CAPABILITY_BYTES } from './hello.js'
import type { ForkIdInit } from './fork-id.js'
import type { Hello } from './hello.js'
import type { PeerLimits } from '@chainmesh/core'

// Reserves the other half for `addCapability`, so that a release with more services accepts the same options.
const MAX_APPLICATION_CAPABILITIES = MAX_CAPABILITIES / 2

// Printable ASCII without spaces, which `printable` leaves unchanged at the receiver.
const CAPABILITY_PATTERN = new RegExp(`^[!-~]{1,${MAX_CAPABILITY_BYTES}}$`)

export interface HelloInit extends ForkIdInit {
  /**
   * The name and version of this software, as peers display it: 1 to 256 bytes of printable text.
   *
   * @default 'chainmesh/<version>'
   */
  agent?: string
  /**
   * The application's optional features: at most 32 names, each of 1 to 64 printable ASCII characters without spaces.
   */
  capabilities?: readonly string[]
}

export type HelloSettings = HelloInit & Required<Pick<HelloInit, 'agent' | 'capabilities'>>

/** Throws `BAD_OPTION`. */
export function resolveHelloSettings(init: HelloInit): HelloSettings {
  const { agent = `chainmesh/${packageJson.version}`, capabilities = [] } = init
  if (
    typeof agent !== 'string' ||
    agent === '' ||
    getUtf8Length(agent) > MAX_AGENT_BYTES ||
    printable(agent, Infinity) !== agent
  )
    throw new ChainmeshError(
      'BAD_OPTION',
      `agent must be 1 to ${MAX_AGENT_BYTES} bytes of printable text, not ${formatValue(agent)}`
    )
  if (!Array.isArray(capabilities) || capabilities.length > MAX_APPLICATION_CAPABILITIES) {
    const message = `capabilities must be an array of at most ${MAX_APPLICATION_CAPABILITIES} names, not ${formatValue(capabilities)}`
    throw new ChainmeshError('BAD_OPTION', message)
  }
  for (const name of capabilities) checkCapability(name)
  return { agent, capabilities: [...capabilities], ...resolveForkIdSettings(init) }
}

export class LocalHello {
  limits: PeerLimits = {}
  readonly #settings: HelloSettings
  readonly #capabilities: Set<string>
  readonly #onFailure: (error: Error) => void

  constructor(settings: HelloSettings, onFailure: (error: Error) => void) {
    this.#settings = settings
    this.#capabilities = new Set(settings.capabilities)
    this.#onFailure = onFailure
  }

  /** Throws `BAD_OPTION`. */
  addCapability(name: string): void {
    checkCapability(name)
    if (!this.#capabilities.has(name) && this.#capabilities.size >= MAX_CAPABILITIES)
      throw new ChainmeshError(
        'BAD_OPTION',
        `capability "${name}" exceeds the limit of ${MAX_CAPABILITIES} capabilities`
      )
    this.#capabilities.add(name)
  }

  /**
   * Returns undefined if the `forkId` callback failed: a hello without the fork id could be rejected as `WRONG_FORK`.
   */
  createHello(network: Uint8Array | undefined, runId: number): Hello | undefined {
    try {
      return {
        network,
        run: runId,
        agent: this.#settings.agent,
        capabilities: [...this.#capabilities],
        limits: this.limits,
        forkId: getLocalForkId(this.#settings)
      }
    } catch (error) {
      this.#onFailure(createForkIdFailure('forkId', error))
      return undefined
    }
  }
}

function checkCapability(name: unknown): void {
  if (typeof name === 'string' && CAPABILITY_PATTERN.test(name)) return
  throw new ChainmeshError(
    'BAD_OPTION',
    `a capability must be 1 to ${MAX_CAPABILITY_BYTES} printable ASCII characters without spaces, not ${formatValue(name)}`
  )
}
