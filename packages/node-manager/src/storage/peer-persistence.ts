import { Alarm, asError, ChainmeshError, hasCode, printable, toHex } from '@chainmesh/core'
import { getWallTime } from '@chainmesh/core/internal'
import { MAX_REASON_LENGTH } from '../status/messages.js'
import { decodeStoredPeers, encodeStoredPeers } from './peers-file-format.js'
import type { AdmissionPolicy } from '../admission/admission-policy.js'
import type { AddressBook } from '../discovery/address-book.js'
import type { PeerStorage } from './peer-storage.js'
import type { Clock } from '@chainmesh/core'

// The first change after an idle period is saved immediately. The interval between later saves grows with their size.
const MIN_SAVE_INTERVAL_MS = 1000
const SAVED_BYTES_PER_MS = 100

// The retry interval is long, because the usual cause is a full disk.
const SAVE_RETRY_MS = 30_000

export interface PeerPersistenceInit {
  clock: Clock
  storage?: PeerStorage
  network: Uint8Array | undefined
  addressBook: AddressBook
  admissionPolicy: AdmissionPolicy
  onFailure(error: Error): void
}

/** Loads the address book, the bans and the proven peers at startup, and saves them when they change. */
export class PeerPersistence {
  readonly #init: PeerPersistenceInit
  readonly #network: string | undefined
  readonly #timer: Alarm
  #isRunning: boolean = false
  #isDirty: boolean = false
  #nextSaveAt: number = 0
  #pendingSave: Promise<void> | undefined

  constructor(init: PeerPersistenceInit) {
    this.#init = init
    this.#network = init.network && toHex(init.network)
    this.#timer = new Alarm(init.clock, () => {
      this.#pendingSave = this.#saveState().then(() => {
        this.#pendingSave = undefined
        this.#scheduleSave()
      })
    })
  }

  /** Throws `BAD_PEERS_FILE` for contents that are neither restored nor quarantined, and never overwrites them. */
  async start(): Promise<void> {
    const { storage } = this.#init
    if (storage === undefined) return
    try {
      const bytes = await storage.load()
      if (bytes !== undefined) await this.#restoreOrQuarantine(storage, bytes)
    } catch (cause) {
      const message = `cannot load the saved peers from ${storage.name ?? 'storage'}: ${asError(cause).message}`
      throw new ChainmeshError(
        'BAD_PEERS_FILE',
        `${printable(message, 1000)} (remove it to start with no addresses or bans)`,
        { cause }
      )
    }
    this.#isRunning = true
    this.#scheduleSave()
  }

  async stop(): Promise<void> {
    if (!this.#isRunning) return
    this.#isRunning = false
    this.#timer.clear()
    await this.#pendingSave
    if (this.#isDirty) await this.#saveState()
  }

  markDirty(): void {
    this.#isDirty = true
    this.#scheduleSave()
  }

  #scheduleSave(): void {
    if (this.#isRunning && this.#isDirty && this.#pendingSave === undefined)
      this.#timer.scheduleBy(Math.max(this.#nextSaveAt, this.#init.clock.now()))
  }

  async #restoreOrQuarantine(storage: PeerStorage, bytes: Uint8Array): Promise<void> {
    try {
      this.#restoreState(bytes)
    } catch (error) {
      // Contents of another version or network are not corrupt: they indicate a configuration error.
      if (storage.quarantine === undefined || hasCode(error, 'BAD_PEERS_FILE')) throw error
      await storage.quarantine(asError(error))
    }
  }

  #restoreState(bytes: Uint8Array): void {
    const { clock, addressBook, admissionPolicy } = this.#init
    const { network, addresses, bans, proven, evidence = [] } = decodeStoredPeers(bytes)
    if (network !== this.#network) {
      const formatNetwork = (hex: string | undefined): string => hex ?? 'none (a bootstrap node)'
      throw new ChainmeshError(
        'BAD_PEERS_FILE',
        `stored network is ${formatNetwork(network)}, expected ${formatNetwork(this.#network)}`
      )
    }
    for (const entry of addresses) addressBook.restore(entry)
    // A ban in memory may be newer, as when the save at the last stop failed.
    const getBannedUntil = (peer: string): number => admissionPolicy.bans.get(peer, getWallTime(clock))?.until ?? 0
    for (const provenPeer of proven)
      if (getBannedUntil(provenPeer.peer) === 0) admissionPolicy.provenPeers.put(provenPeer)
    for (const item of evidence)
      for (const peer of item.peers) if (getBannedUntil(peer) === 0) admissionPolicy.evidence.add(peer, item)
    for (const ban of bans)
      if (ban.until > getBannedUntil(ban.peer))
        admissionPolicy.bans.restore({ ...ban, reason: printable(ban.reason, MAX_REASON_LENGTH) })
  }

  /** Never rejects. */
  async #saveState(): Promise<void> {
    const { clock, storage, addressBook, admissionPolicy, onFailure } = this.#init
    this.#isDirty = false
    try {
      const bans = admissionPolicy.bans.list(getWallTime(clock)).reverse()
      const bytes = encodeStoredPeers({
        network: this.#network,
        addresses: addressBook.listDialTargets(),
        bans,
        proven: admissionPolicy.provenPeers.list(),
        evidence: [...admissionPolicy.listEvidence(getWallTime(clock))]
      })
      await storage!.save(bytes)
      this.#nextSaveAt = clock.now() + Math.max(MIN_SAVE_INTERVAL_MS, bytes.byteLength / SAVED_BYTES_PER_MS)
    } catch (error) {
      this.#isDirty = true
      this.#nextSaveAt = clock.now() + SAVE_RETRY_MS
      onFailure(asError(error))
    }
  }
}
