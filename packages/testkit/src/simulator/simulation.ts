import { setImmediate as waitForMicrotasks } from 'node:timers/promises'
import { asError } from '@chainmesh/core'
import { generateKeyPairFromSeed } from '@libp2p/crypto/keys'
import { seededRandom } from '../random.js'
import { SimulatedHost } from './host.js'
import { SimulatedNetwork } from './simulated-network.js'
import { VirtualClock } from './virtual-clock.js'
import type { SimulatedHostInit } from './host.js'
import type { DialRecord } from './simulated-network.js'
import type { Random } from '@chainmesh/core'
import type { ServiceMap } from '@libp2p/interface'

const DEFAULT_TIMEOUT_MS = 10 * 60_000

/** A network of hosts in virtual time, which is deterministic for a seed. */
export class Simulation {
  readonly clock: VirtualClock = new VirtualClock()
  readonly random: Random
  readonly #network: SimulatedNetwork = new SimulatedNetwork(this.clock)
  readonly #invariants: Array<() => void> = []

  constructor(seed: number) {
    this.random = seededRandom(seed)
  }

  get hosts(): readonly SimulatedHost[] {
    return this.#network.hosts
  }

  /** Every address that any host has tried. */
  get dials(): readonly DialRecord[] {
    return this.#network.dials
  }

  /** Adds a host, and starts it. */
  async addHost<Services extends ServiceMap>(init: SimulatedHostInit<Services>): Promise<SimulatedHost<Services>> {
    const { clock, random } = this
    const hostCount = this.hosts.length
    const privateKey = await generateKeyPairFromSeed(
      'Ed25519',
      Uint8Array.from({ length: 32 }, () => random() * 256)
    )
    const ip = init.ip ?? `${20 + (hostCount >> 8)}.${hostCount & 255}.0.1`
    const host = new SimulatedHost(
      { ...init, ip },
      { clock, random, privateKey, dial: async (...args) => this.#network.dial(...args), port: 4001 + hostCount }
    )
    this.#network.hosts.push(host)
    await host.start()
    return host
  }

  /** Hosts reach only those in their own group. Any that are not named form one more. */
  partition(...groups: ReadonlyArray<readonly SimulatedHost[]>): void {
    this.#network.partition(groups)
  }

  heal(): void {
    this.#network.partition([])
  }

  /** Runs `check` after every later event. It throws if an invariant is violated. */
  always(check: () => void): void {
    this.#invariants.push(check)
  }

  async run(durationMs: number): Promise<void> {
    await this.#runUntil(() => false, durationMs)
  }

  /** Runs until `condition` holds, and throws if that takes longer than `withinMs`. */
  async until(condition: () => boolean, withinMs: number = DEFAULT_TIMEOUT_MS): Promise<void> {
    if (!(await this.#runUntil(condition, withinMs)))
      throw new Error(`condition not met within ${withinMs} ms: ${condition.toString()}`)
  }

  /** Runs until `promise` settles. Awaiting it directly would block, as no virtual time would pass. */
  async settle<Value>(promise: Promise<Value>, withinMs: number = DEFAULT_TIMEOUT_MS): Promise<Value> {
    let isSettled = false
    void Promise.allSettled([promise]).then(() => {
      isSettled = true
    })
    await this.until(() => isSettled, withinMs)
    return promise
  }

  async #runUntil(condition: () => boolean, withinMs: number): Promise<boolean> {
    const deadline = this.clock.now() + withinMs
    do {
      await waitForMicrotasks()
      for (const check of this.#invariants) check()
      if (condition()) return true
    } while (this.clock.runNextTimer(deadline))
    return condition()
  }
}

/** Runs `scenario`. An error is rethrown with the seed, which reproduces it exactly. */
export async function simulate<Result>(
  seed: number,
  scenario: (simulation: Simulation) => Promise<Result>
): Promise<Result> {
  const simulation = new Simulation(seed)
  try {
    return await scenario(simulation)
  } catch (cause) {
    throw new Error(`seed ${seed}, after ${Math.round(simulation.clock.elapsedMs)} ms: ${asError(cause).message}`, {
      cause
    })
  }
}
