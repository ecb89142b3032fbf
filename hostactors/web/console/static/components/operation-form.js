// The model of one operation's form: its input, its selected tab, and the calls submitted from it.
//
// Every call has an idempotency key, which is replaced only when its execution is known. If a response is
// lost, the execution is looked up by that key, and a second submission cannot start a second execution.

import { HostError, requireHostError, sendRequest } from "../core/api.js";
import { getFormState } from "../core/form-state.js";
import { formatJson } from "../core/format.js";
import { getLocalizedText, t } from "../core/i18n.js";
import { isEqualJson, isJsonObject, isJsonSubset } from "../core/json.js";
import { watchQuery } from "../core/queries.js";
import { Draft, getFieldPath } from "../ui/draft.js";
import { getInputFields } from "../ui/fields.js";
import { isFinished } from "./labels.js";

/** @import { QueryResult } from "../core/queries.js" */
/** @import { Effect, Execution } from "../types.js" */
/** @import { Field } from "../ui/fields.js" */

/** @typedef {Record<string, unknown>} Input */
/** @typedef {{ input: Input, limit?: number, pageSessionId?: string, cursor?: string }} CallRequest */
/**
 * A page operation, or a session plugin's tool if `bot` is set. If `action` is set, the host supplies the input.
 * @typedef {{ pluginId: string, operationId: string, bot?: string, action?: { resourceId: string, actionId: string } }} Target
 */
/**
 * @typedef {object} Definition
 * @property {string} name
 * @property {string} description
 * @property {Effect[]} effects
 * @property {Field[]} fields
 * @property {Input[]} examples
 * @property {boolean} requiresLogin
 * @property {boolean} automationEnabled
 */

export const DEFAULT_LIMIT = 20;
/** The result wait timeout in seconds. A call that finishes within it is never displayed as running. */
const RESULT_WAIT_SECONDS = 0.25;
/** @type {Field} */
const JSON_FIELD = { key: "json", label: t("Input"), kind: "json", required: true };
/** @type {Field} */
export const LIMIT_FIELD = { key: "limit", label: t("Items per page"), kind: "integer", min: 1, max: 100 };

export class OperationForm {
  draft = new Draft();
  limitDraft = new Draft();
  isJsonMode = false;
  /** The page session that calls are sent to. It never changes without a user action. */
  selectedTabId = "";
  /** True if the selected tab has become unavailable since it was selected. */
  isSelectionLost = false;
  /** @type {Input | null} Input that is copied to the form when its fields have been loaded. */
  pendingInput = null;
  /** @type {Execution[]} One execution for each fetched page of the latest result. */
  executions = [];
  pageIndex = 0;
  /** @type {CallRequest | null} The latest request. Null after a page reload. */
  lastRequest = null;
  /** @type {"idle" | "sending" | "unconfirmed" | "not_started"} The last two follow a lost response. */
  submissionState = "idle";
  /** The execution that was displayed before a page reload, until it has been fetched. */
  #restoredExecutionId = "";
  /** @type {string} */
  #idempotencyKey = crypto.randomUUID();
  #pendingPageIndex = 0;
  #sendCount = 0;
  /** @type {Field[]} */
  #fields = [];
  #storageKey;

  /**
   * @param {Target} target
   * @param {string} [storageKey] The sessionStorage key for the IDs that identify the latest call after a reload.
   */
  constructor(target, storageKey) {
    this.target = target;
    this.#storageKey = storageKey;
    this.limitDraft.setValues([LIMIT_FIELD], { limit: DEFAULT_LIMIT });
    const { executionId = "", idempotencyKey } = JSON.parse(
      (storageKey && sessionStorage.getItem(storageKey)) || "{}",
    );
    this.#restoredExecutionId = executionId;
    if (idempotencyKey) {
      this.#idempotencyKey = idempotencyKey;
      this.submissionState = "unconfirmed";
    }
  }

  /** True if the form has input that a reload could not restore from the history. */
  get isDirty() {
    if (![...this.draft.texts.values()].some(Boolean)) return false;
    const { values, errors } = this.draft.parseFields(this.activeFields);
    const input = this.isJsonMode ? values.json : values;
    return errors.size > 0 || !isEqualJson(input, this.executions.at(-1)?.inputSummary);
  }

  /** True if a call is being sent or is running, or if the query for its outcome is pending. */
  get isBusy() {
    const isPending = this.submissionState === "sending" || this.submissionState === "unconfirmed";
    return isPending || Boolean(this.#restoredExecutionId) || !this.executions.every(isFinished);
  }

  get activeFields() {
    return this.isJsonMode ? [JSON_FIELD] : this.#fields;
  }

  /** @param {Field[]} fields */
  setFields(fields) {
    this.#fields = this.target.action ? [] : fields;
  }

  /**
   * Returns the operation's definition, and updates the fields and the executions. Call it in every render.
   * @returns {QueryResult<Definition>}
   */
  watchState() {
    const { pluginId, operationId, bot } = this.target;
    const definition = bot
      ? watchToolDefinition(pluginId, operationId, bot)
      : watchOperationDefinition(pluginId, operationId);
    if (["unconfirmed", "not_started"].includes(this.submissionState)) this.#watchUnconfirmedCall();
    if (this.#restoredExecutionId) this.#watchRestoredExecution();
    this.executions = this.executions
      .map((execution, index) => {
        if (index !== this.pageIndex && isFinished(execution)) return execution;
        const { data, error } = watchQuery("get_plugin_execution", { id: execution.executionId });
        return data ?? (error?.code === "not_found" ? null : execution);
      })
      .filter((execution) => execution !== null);
    if (definition.data) this.setFields(definition.data.fields);
    if (definition.data && this.pendingInput) this.setInput(this.pendingInput);
    return definition;
  }

  /**
   * Returns the values of the valid fields.
   * @returns {Input}
   */
  getInput() {
    const { values } = this.draft.parseFields(this.activeFields);
    return this.isJsonMode ? Object(values.json) : values;
  }

  /**
   * Replaces the input. Switches to JSON mode if the fields cannot represent all of `input`.
   * @param {Input} input
   */
  setInput(input) {
    this.#setModeAndInput(this.isJsonMode || this.#findUnrepresentableKeys(input).length > 0, input);
  }

  /**
   * Prepares a switch between the fields and JSON mode.
   * @returns {{ droppedNames: string[], applySwitch: () => void } | null} `droppedNames` names the values that
   *   the other mode cannot represent. Null if the JSON text is invalid.
   */
  prepareModeSwitch() {
    if (!this.isJsonMode) {
      const { values, errors } = this.draft.parseFields(this.#fields);
      const droppedPaths = [...errors.keys()].filter((path) => this.draft.texts.get(path)?.trim());
      const droppedNames = droppedPaths.map((path) => decodeURIComponent(path.slice(1)));
      return { droppedNames, applySwitch: () => this.#setModeAndInput(true, values) };
    }
    const input = this.draft.texts.get(getFieldPath(JSON_FIELD))?.trim() ? this.#validateInput() : {};
    if (!input) return null;
    return {
      droppedNames: this.#findUnrepresentableKeys(input),
      applySwitch: () => this.#setModeAndInput(false, input),
    };
  }

  /**
   * Returns whether the displayed input equals the input of `execution`, if that input is available.
   * @param {Execution} execution
   */
  hasInputOf(execution) {
    const lastInput = this.getSubmittedInput(execution);
    return lastInput
      ? isEqualJson(lastInput, this.getInput())
      : isJsonSubset(execution.inputSummary ?? {}, this.getInput());
  }

  /**
   * Returns the complete input of `execution` if it was submitted from this form since the last reload.
   * @param {Execution} execution
   */
  getSubmittedInput({ executionId }) {
    return this.executions.some((execution) => execution.executionId === executionId)
      ? this.lastRequest?.input
      : undefined;
  }

  /**
   * Submits the displayed input. Does nothing while `isBusy`, or if a field is invalid.
   * @param {string | undefined} pageSessionId
   * @param {Execution} [failedExecution] The call is recorded as its retry only if it has the same input.
   * @returns {Promise<boolean>} Whether the call was sent.
   */
  async submitCall(pageSessionId, failedExecution) {
    if (this.isBusy) return false;
    const options = this.limitDraft.validateFields([LIMIT_FIELD]);
    const input = this.#validateInput();
    if (!input || !options) return false;
    const request = { input, limit: Number(options.limit ?? DEFAULT_LIMIT), pageSessionId };
    const isRetry = failedExecution && this.hasInputOf(failedExecution);
    const cursor = this.lastRequest?.cursor;
    const isSamePage = isRetry && cursor && isEqualJson({ ...request, cursor }, this.lastRequest);
    const retryOf = isRetry ? failedExecution.executionId : undefined;
    await (isSamePage
      ? this.#sendCall({ ...request, cursor }, this.pageIndex, retryOf)
      : this.#sendCall(request, 0, retryOf));
    return true;
  }

  get hasNextPage() {
    if (this.pageIndex + 1 < this.executions.length) return true;
    return Boolean(this.lastRequest && !this.isBusy && this.executions.at(-1)?.result?.pagination?.hasMore);
  }

  async showNextPage() {
    const { result, pageSessionId } = this.executions[this.pageIndex];
    if (this.pageIndex + 1 < this.executions.length) this.pageIndex += 1;
    else if (this.lastRequest) {
      await this.#sendCall(
        { ...this.lastRequest, pageSessionId, cursor: result?.pagination?.cursor },
        this.pageIndex + 1,
      );
    }
  }

  /** Updates the executions of a form that is not being rendered. */
  async refreshExecutions() {
    const requests = this.executions.map((execution) =>
      sendRequest("get_plugin_execution", { id: execution.executionId }).catch(() => execution),
    );
    this.executions = await Promise.all(requests);
  }

  /**
   * Loads the input and the tab of `execution` into the form.
   * @param {Execution} execution
   */
  loadExecution(execution) {
    this.pendingInput = this.getSubmittedInput(execution) ?? execution.inputSummary ?? {};
    this.selectTab(execution.pageSessionId);
    if (!this.isBusy) Object.assign(this, { executions: [], pageIndex: 0 });
  }

  /** @param {string} pageSessionId */
  selectTab(pageSessionId) {
    this.selectedTabId = pageSessionId;
    this.isSelectionLost = false;
  }

  /**
   * @param {CallRequest} request
   * @param {number} pageIndex
   * @param {string} [retryOf]
   */
  async #sendCall(request, pageIndex, retryOf) {
    const { pluginId, operationId, bot, action } = this.target;
    const idempotencyKey = this.#idempotencyKey;
    const pageCall = {
      pluginId,
      operationId,
      ...action,
      ...request,
      retryOf,
      waitSeconds: RESULT_WAIT_SECONDS,
    };
    const toolCall = { bot, pluginId, tool: operationId, input: request.input };
    // The previous result is removed first, so that it is never displayed as the outcome of this call.
    Object.assign(this, {
      submissionState: "sending",
      lastRequest: request,
      executions: this.executions.slice(0, pageIndex),
    });
    this.#pendingPageIndex = pageIndex;
    this.pageIndex = Math.max(pageIndex - 1, 0);
    this.#sendCount += 1;
    this.#storeIds({ idempotencyKey });
    try {
      const command = bot ? "invoke_bot_tool" : "invoke_plugin_operation";
      this.#addExecution(await sendRequest(command, { ...(bot ? toolCall : pageCall), idempotencyKey }));
    } catch (error) {
      const { code } = requireHostError(error);
      // A conflict means that an earlier request with this key, and other input, reached the host late.
      if (code === "idempotency_conflict") this.lastRequest = null;
      this.submissionState =
        ["no_response", "outcome_unknown", "idempotency_conflict"].includes(code) ? "unconfirmed" : "idle";
      if (this.submissionState === "unconfirmed") return;
      this.#storeIds({});
      throw error;
    }
  }

  /** @param {Execution} execution */
  #addExecution(execution) {
    this.pageIndex = this.#pendingPageIndex;
    this.executions = [...this.executions.slice(0, this.pageIndex), execution];
    this.submissionState = "idle";
    this.#idempotencyKey = crypto.randomUUID();
    this.#storeIds({ executionId: execution.executionId });
    if (!this.lastRequest && !this.draft.isDirty) this.pendingInput ??= execution.inputSummary ?? null;
  }

  /** @param {{ executionId?: string, idempotencyKey?: string }} ids */
  #storeIds(ids) {
    if (this.#storageKey) sessionStorage.setItem(this.#storageKey, JSON.stringify(ids));
  }

  #watchUnconfirmedCall() {
    const { pluginId, operationId, bot } = this.target;
    const query = { pluginId, operationId, bot, idempotencyKey: this.#idempotencyKey };
    const { data: execution } = watchQuery("find_plugin_execution", query, {
      cacheKey: `${this.#idempotencyKey} ${this.#sendCount}`,
    });
    if (execution) this.#addExecution(execution);
    else if (execution === null) this.submissionState = "not_started";
  }

  #watchRestoredExecution() {
    const { data: execution, error } = watchQuery("get_plugin_execution", { id: this.#restoredExecutionId });
    if (execution) this.#addExecution(execution);
    if (execution || error) this.#restoredExecutionId = "";
  }

  /** Returns the input, or null after marking the invalid fields. */
  #validateInput() {
    const values = this.draft.validateFields(this.activeFields);
    if (!values || !this.isJsonMode) return values;
    if (isJsonObject(values.json)) return values.json;
    this.draft.errors.set(getFieldPath(JSON_FIELD), t("Enter a JSON object."));
    return null;
  }

  /**
   * @param {boolean} isJsonMode
   * @param {Input} input
   */
  #setModeAndInput(isJsonMode, input) {
    Object.assign(this, { isJsonMode, pendingInput: null });
    this.draft.setValues(this.#fields, isJsonMode ? {} : input);
    if (isJsonMode) this.draft.texts.set(getFieldPath(JSON_FIELD), formatJson(input));
  }

  /**
   * Returns the keys of `input` whose values would change if they were copied to the fields.
   * @param {Input} input
   */
  #findUnrepresentableKeys(input) {
    const draft = new Draft();
    draft.setValues(this.#fields, input);
    const { values } = draft.parseFields(removeBounds(this.#fields));
    return Object.keys(input).filter((key) => !isEqualJson(input[key], values[key]));
  }
}

/**
 * Returns the retained form for `target`.
 * @param {Target} target
 * @param {string} [itemKey] Distinguishes the forms of result items and resource actions from the main form.
 */
export function getOperationForm(target, itemKey = "") {
  const scope = [
    "operation",
    `plugin ${target.pluginId}`,
    `bot ${target.bot ?? ""}`,
    target.operationId,
    itemKey,
  ];
  // `itemKey` can contain a site's data, which must not be written to sessionStorage.
  return getFormState(scope, () => new OperationForm(target, itemKey ? undefined : JSON.stringify(scope)));
}

/**
 * @param {{ effect: string }} tool
 * @returns {Effect[]}
 */
export function getToolEffects({ effect }) {
  return [effect === "read_only" ? "read" : "page"];
}

/**
 * Returns the description without the `[plugin ID]` prefix that the host adds for language models.
 * @param {{ description: string }} tool
 */
export function getToolDescription({ description }) {
  return description.replace(/^\[[^\]]*\] /, "");
}

/**
 * @param {Field[]} fields
 * @returns {Field[]} Copies without `min` and `max`.
 */
function removeBounds(fields) {
  return fields.map((field) => ({
    ...field,
    min: undefined,
    max: undefined,
    fields: field.fields && removeBounds(field.fields),
  }));
}

/**
 * @param {string} pluginId
 * @param {string} operationId
 * @returns {QueryResult<Definition>}
 */
function watchOperationDefinition(pluginId, operationId) {
  const { data, error } = watchQuery("get_plugin_operation", { pluginId, operationId });
  if (!data) return { error };
  const { effects, inputSchema, examples = [], requiresLogin = false } = data.definition;
  const { automationEnabled } = data;
  const fields = getInputFields(inputSchema);
  return {
    data: {
      ...getLocalizedText(data.definition),
      effects,
      fields,
      examples,
      requiresLogin,
      automationEnabled,
    },
  };
}

/**
 * @param {string} pluginId
 * @param {string} name
 * @param {string} bot
 * @returns {QueryResult<Definition>}
 */
function watchToolDefinition(pluginId, name, bot) {
  const { data, error } = watchQuery("list_bot_tools", { bot, pluginId });
  if (!data) return { error };
  const tool = data.tools.find((candidate) => candidate.name === name);
  if (!tool)
    return { error: new HostError("not_found", `The plugin ${pluginId} has no tool named ${name}.`) };
  return {
    data: {
      name,
      description: getToolDescription(tool),
      effects: getToolEffects(tool),
      fields: getInputFields(tool.inputSchema),
      examples: [],
      requiresLogin: false,
      automationEnabled: true,
    },
  };
}
