#include "simmer_detect.h"

#include "simmer_view.h"

/* Candidates are processed in descending order of score, HEAP_SIZE of them for each pass over the logits,
 * so memory does not grow with the feature maps. A candidate's key is its score above its inverted index,
 * so that the lower index wins a tie. */
#define HEAP_SIZE 128
#define MAX_PASS_COUNT 4
#define INDEX_BITS 22
#define INDEX_MASK ((UINT32_C(1) << INDEX_BITS) - 1)
#define SUBPIXEL_BITS 8
#define SIZE_SCALE_BITS 10

/* Replaces the minimum of a min-heap of `size` keys with `key`. */
static void replace_least(uint32_t *heap, uint32_t size, uint32_t key)
{
    uint32_t parent = 0;
    for (uint32_t child = 1; child < size; child = 2 * parent + 1) {
        if (child + 1 < size && heap[child + 1] < heap[child]) {
            child++;
        }
        if (key <= heap[child]) {
            break;
        }
        heap[parent] = heap[child];
        parent = child;
    }
    heap[parent] = key;
}

static inline void offer_candidate(uint32_t *heap, uint32_t ceiling, uint32_t score, uint32_t index)
{
    const uint32_t key = score << INDEX_BITS | (INDEX_MASK - index);
    if (key > heap[0] && key < ceiling) {
        replace_least(heap, HEAP_SIZE, key);
    }
}

static uint32_t count_boxes(const simmer_predictor *predictor)
{
    return predictor->row_count * predictor->column_count * predictor->prior_count;
}

static void offer_softmax(uint32_t *heap, uint32_t ceiling, const uint16_t *exponentials,
                          const int8_t *logits, uint32_t class_count, uint32_t index)
{
    int32_t top = INT8_MIN;
    uint32_t sum = 0;
    for (uint32_t i = 0; i <= class_count; i++) {
        top = logits[i] > top ? logits[i] : top;
    }
    for (uint32_t i = 0; i <= class_count; i++) {
        sum += exponentials[top - logits[i]];
    }
    for (uint32_t i = 0; i < class_count; i++) {
        const uint32_t exponential = exponentials[top - logits[i + 1]];
        offer_candidate(heap, ceiling, (exponential * SIMMER_SCORE_ONE + sum / 2) / sum, index + i);
    }
}

/* Fills `heap` with the largest keys below `ceiling`, in descending order. Unused entries hold `min_key`. */
static void collect_candidates(const simmer_detector *detector, const int8_t *const *feature_maps,
                               uint32_t min_key, uint32_t ceiling, uint32_t *heap)
{
    const uint32_t class_count = detector->class_count;
    uint32_t index = 0;
    for (uint32_t i = 0; i < HEAP_SIZE; i++) {
        heap[i] = min_key;
    }
    for (uint32_t p = 0; p < detector->predictor_count; p++) {
        const uint16_t *scores = detector->predictors[p].scores;
        const uint32_t end = index + count_boxes(&detector->predictors[p]) * class_count;
        const int8_t *logits = feature_maps[2 * p + 1];
        if (detector->has_background) {
            for (; index < end; index += class_count, logits += class_count + 1) {
                offer_softmax(heap, ceiling, scores, logits, class_count, index);
            }
        } else {
            for (; index < end; index++) {
                offer_candidate(heap, ceiling, scores[*logits++ + 128], index);
            }
        }
    }
    for (uint32_t size = HEAP_SIZE - 1; size > 0; size--) {
        const uint32_t last = heap[size];
        heap[size] = heap[0];
        replace_least(heap, size, last);
    }
}

static uint16_t clip_coordinate(int32_t coordinate)
{
    const int32_t rounded = coordinate < 0 ? 0 : (coordinate + (1 << (SUBPIXEL_BITS - 1))) >> SUBPIXEL_BITS;
    return (uint16_t)(rounded > SIMMER_BOX_ONE ? SIMMER_BOX_ONE : rounded);
}

static int32_t get_cell_center(uint32_t cell, uint32_t cells)
{
    return (int32_t)((2 * cell + 1) * ((uint32_t)SIMMER_BOX_ONE << (SUBPIXEL_BITS - 1)) / cells);
}

static int32_t get_half_size(int32_t prior_size, uint32_t size_scale)
{
    return (int32_t)((uint32_t)prior_size * size_scale >> (SIZE_SCALE_BITS - SUBPIXEL_BITS + 1));
}

static void decode_box(const simmer_detector *detector, const int8_t *const *feature_maps, uint32_t key,
                       simmer_detection *box)
{
    const uint32_t index = INDEX_MASK - (key & INDEX_MASK);
    const simmer_predictor *predictor = detector->predictors;
    uint32_t box_index = index / detector->class_count;
    for (; box_index >= count_boxes(predictor); predictor++, feature_maps += 2) {
        box_index -= count_boxes(predictor);
    }
    const int8_t *offsets = feature_maps[0] + 4 * box_index;
    const int32_t *prior = predictor->priors + 4 * (box_index % predictor->prior_count);
    const uint32_t cell = box_index / predictor->prior_count;
    const int32_t x = get_cell_center(cell % predictor->column_count, predictor->column_count) +
                      (offsets[0] - predictor->offset_zero_point) * prior[0];
    const int32_t y = get_cell_center(cell / predictor->column_count, predictor->row_count) +
                      (offsets[1] - predictor->offset_zero_point) * prior[1];
    const int32_t half_width = get_half_size(prior[2], predictor->size_scales[offsets[2] + 128]);
    const int32_t half_height = get_half_size(prior[3], predictor->size_scales[offsets[3] + 128]);
    box->label = (uint16_t)(index % detector->class_count);
    box->score = (uint16_t)(key >> INDEX_BITS);
    box->left = clip_coordinate(x - half_width);
    box->top = clip_coordinate(y - half_height);
    box->right = clip_coordinate(x + half_width);
    box->bottom = clip_coordinate(y + half_height);
}

static uint32_t get_area(const simmer_detection *box)
{
    return (uint32_t)(box->right - box->left) * (uint32_t)(box->bottom - box->top);
}

static uint32_t get_intersection_length(uint32_t start, uint32_t end, uint32_t other_start,
                                        uint32_t other_end)
{
    start = other_start > start ? other_start : start;
    end = other_end < end ? other_end : end;
    return end > start ? end - start : 0;
}

static int is_suppressed(const simmer_detection *box, const simmer_detection *kept, size_t count,
                         uint32_t nms_iou_threshold)
{
    for (; count > 0; count--, kept++) {
        if (kept->label == box->label) {
            const uint32_t intersection =
                get_intersection_length(box->left, box->right, kept->left, kept->right) *
                get_intersection_length(box->top, box->bottom, kept->top, kept->bottom);
            if (100 * intersection > nms_iou_threshold * (get_area(box) + get_area(kept) - intersection)) {
                return 1;
            }
        }
    }
    return 0;
}

SIMMER_WEAK size_t simmer_find_boxes(const simmer_detector *detector, const int8_t *const *feature_maps,
                                     simmer_detection *detections, size_t capacity)
{
    const uint32_t min_key = (detector->min_score << INDEX_BITS) - 1;
    uint32_t heap[HEAP_SIZE];
    uint32_t key = UINT32_MAX;
    size_t count = 0;
    for (uint32_t taken = 0; taken < MAX_PASS_COUNT * HEAP_SIZE && count < capacity; taken++) {
        simmer_detection box;
        if (taken % HEAP_SIZE == 0) {
            collect_candidates(detector, feature_maps, min_key, key, heap);
        }
        key = heap[taken % HEAP_SIZE];
        if (key == min_key) {
            break;
        }
        decode_box(detector, feature_maps, key, &box);
        if (get_area(&box) > 0 && !is_suppressed(&box, detections, count, detector->nms_iou_threshold)) {
            detections[count++] = box;
        }
    }
    return count;
}
